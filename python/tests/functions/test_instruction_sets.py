"""The tests of the kernels pass on each instruction set that this machine has."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

SETS = ["baseline", "avx2", "avx512", "neon"]

# Those with lanes long enough for vectors. The rest test planning, which is the same on every set.
TESTS = [
    f"test_{file}.py::test_{name}"
    for file, names in {
        "expressions": ["every_function_on_a_dtype", "across_tiles", "matrix_products"],
        "expressions_aggregated": ["groups_across_tiles"],
        "accuracy": [
            "deviations_survive_a_large_mean",
            "softmax_of_large_logits",
            "softmax_of_extreme_logits",
            "within_a_few_ulp_over_the_whole_range",
            "basic_operations_are_correctly_rounded",
        ],
        "extremes": ["extremes_of_awkward_lanes", "top_k_of_awkward_lanes", "every_remainder_of_a_vector"],
        "arithmetic_errors": ["element_wise_overflow", "sums_overflow_in_the_total"],
    }.items()
    for name in names
]


def python(isa, *arguments):
    """A process of its own, because the instruction set is chosen once."""
    return subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"TENSQL_ISA": isa},
        cwd=Path(__file__).parent,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )


@pytest.fixture(scope="module")
def runs():
    """A run for each set that the message for an unknown one lists, all side by side."""
    refusal = python("abacus", "-c", "import tensql; tensql.Session()").stderr
    assert "abacus" in refusal
    assert "baseline" in refusal
    arguments = ["-m", "pytest", "--quiet", "--tb=short", "-p", "no:cacheprovider", *TESTS]
    with ThreadPoolExecutor() as pool:
        return {isa: pool.submit(python, isa, *arguments) for isa in SETS if isa in refusal}


@pytest.mark.parametrize("isa", SETS)
def test_an_instruction_set(runs, isa):
    if isa not in runs:
        pytest.skip(f"this machine has no {isa}")
    done = runs[isa].result()
    assert done.returncode == 0, done.stdout
