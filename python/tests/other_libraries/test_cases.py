"""Every recorded case is a parameter of a test."""

import importlib

from cases import CASES


def test_all_169_cases_are_covered():
    covered = set()
    for system in {case["system"] for case in CASES}:
        module = importlib.import_module(f"test_cases_{system.lower()}")
        tests = [test for name, test in vars(module).items() if name.startswith("test_")]
        marks = [mark for test in tests for mark in getattr(test, "pytestmark", [])]
        assert {mark.name for mark in marks} == {"parametrize"}
        covered |= {case["id"] for mark in marks if mark.args[0] == "case" for case in mark.args[1]}
    assert covered == {case["id"] for case in CASES}
    assert len(covered) == len(CASES) == 169
