"""The benchmark on real schemas tells its outcomes apart."""

import pytest

from benchmarks.maskbench import outcomes

PAIR = {"properties": {"a": {"type": "integer"}, "b": {"type": "array", "uniqueItems": True}}}


@pytest.mark.parametrize(
    ("document", "labelled_valid", "expected"),
    [
        ({"a": 1, "b": []}, True, []),
        ({"a": ""}, False, []),
        ({"c": 1}, True, ["undeclared"]),
        ({"b": [{"x": 1}], "a": 1}, True, ["order"]),
        ({"a": 1.0}, True, ["banned"]),
        ({"b": [1, 1]}, False, ["caught"]),
        ({"a": 1}, False, ["passed"]),
    ],
)
def test_each_outcome(document, labelled_valid, expected):
    case = {"schema": PAIR, "tests": [{"data": document, "valid": labelled_valid}]}
    assert [outcome for outcome, _ in outcomes(case)] == expected
