"""tensql.load_yaml reads plain YAML, and never runs or imports anything."""

import sys

import pytest
import tensql
from support import refused


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", None),
        ("a: [1, -2.5, true, null, ~, text]", {"a": [1, -2.5, True, None, None, "text"]}),
        ("z: 1\na:\n  - b: 1.0\n  - 'é'", {"z": 1, "a": [{"b": 1.0}, "é"]}),
        ('{"a": [1, {"b": "\\u00e9"}]}', {"a": [1, {"b": "é"}]}),
        ("\ufeff# comment\r\na: 1\r\nb: |\r\n  two\r\n  lines\r\n", {"a": 1, "b": "two\nlines\n"}),
        ("[9223372036854775807, 18446744073709551615, 0.1]", [2**63 - 1, 2**64 - 1, 0.1]),
        ("['1', \"true\", !!str 2, !!int '3', !!float 4]", ["1", "true", "2", 3, 4.0]),
        ("1: a\ntrue: b", {"1": "a", "true": "b"}),
        ("a: &x [1]\nb: *x", {"a": [1], "b": [1]}),
        ("a: &x {p: 1, q: 2}\nb: {q: 3, <<: *x}", {"a": {"p": 1, "q": 2}, "b": {"q": 3, "p": 1}}),
        ("a: [!!python/name:meerkat.nn.Model '']", {"a": ["meerkat.ml.Model"]}),
        ("!!python/module:meerkat.nn ''", "meerkat.ml"),
        ("!!python/name:meerkat.nnx.Model ''", "meerkat.nnx.Model"),
        ("text: meerkat.nn.Model", {"text": "meerkat.nn.Model"}),
    ],
)
def test_values(text, expected):
    assert repr(tensql.load_yaml(text)) == repr(expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("!!python/name:meerkats.Model ''", ["meerkats.Model", "not allowed"]),
        ("!!python/module:math ''", ["math", "not allowed"]),
        ("a: !!python/object:meerkat.ml.Model {}", ["python/object:meerkat.ml.Model"]),
        ("!!python/object/apply:math.sqrt [4]", ["python/object/apply:math.sqrt"]),
        ("!!python/tuple [1]", ["python/tuple"]),
        ("!custom key: 1", ["!custom"]),
        ("a: [1, 2", ["line"]),
        ("a: *absent", ["anchor"]),
        ("a: 1\na: 2", ["'a'", "repeated"]),
        ("a: 1\n---\nb: 2", ["document"]),
        pytest.param("- " * 5000 + "1", ["nested"], id="deep"),
    ],
)
def test_refusals(text, words):
    with refused(*words):
        tensql.load_yaml(text)


def test_aliases_cannot_multiply_without_limit():
    levels = [f"l{level + 1}: &l{level + 1} [{', '.join([f'*l{level}'] * 10)}]" for level in range(7)]
    with refused("alias"):
        tensql.load_yaml("\n".join(["l0: &l0 [1, 2, 3]", *levels]))


def test_nothing_is_imported(tmp_path, monkeypatch):
    (tmp_path / "meerkat.py").write_text("Model = 1")
    monkeypatch.syspath_prepend(tmp_path)
    text = "[!!python/name:meerkat.Model '', !!python/module:meerkat '']"
    assert tensql.load_yaml(text) == ["meerkat.Model", "meerkat"]
    assert "meerkat" not in sys.modules
