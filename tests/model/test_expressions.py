import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelfarm.model.expressions import ExpressionError, evaluate, evaluate_count

NAMES = {"n": 1000, "BLOCK": 64, "MODE": "fast"}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("cdiv(n, BLOCK)", 16),
        ("min(n, 3, 5) + max(1, 2)", 5),
        ("2 * n**3", 2 * 10**9),
        ("n // 7 % 5 - -1", 3),
        ("n / 8", 125),
        (" 1 << 20\n", 2**20),
        ("1 < BLOCK <= 64 and not n % 2", True),
        ("(n or 1) + (0 or BLOCK) + (n and 3) + (0 and 1 // 0)", 1067),
        ("n < 0 < 1 // 0", False),
        ("4 if MODE == 'fast' else 1", 4),
    ],
)
def test_arithmetic(text, value):
    assert evaluate(text, NAMES) == value


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("BLOK", "Did you mean 'BLOCK'"),
        ("cdv(1, 2)", "Did you mean 'cdiv'"),
        ("cdiv(1)", "values that it can't take"),
        ("n / 0", "divides by zero"),
        ("n / 3", "Round with // or cdiv"),
        ("-n", "at least 0"),
        ("2**63", r"below 2\*\*63"),
        ("MODE * 2", "is the text 'fast'"),
        ("9**9**9", "too large"),
        ("1 << 10**12", "too large"),
        ("2^10", r"Write \*\*"),
        ("n > 1 && n < 2", "Write and"),
        ("__import__('os')", "no function"),
        ("n.real", "not arithmetic"),
        ("[1]", "not arithmetic"),
        ("-" * 500 + "1", "deeper than 200"),
        ("1+" * 600 + "1", "more than 1000 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_refused(text, says):
    with pytest.raises(ExpressionError, match=says):
        evaluate_count(text, NAMES)


TOKENS = "n MODE 0 -1 0.5 1e308 999 ** << >> / // % * & < == ( ) , cdiv( min( if else not 'a' ".split(" ")  # noqa: SIM905


@given(st.lists(st.sampled_from(TOKENS), max_size=9).map(" ".join) | st.text(max_size=9))
@settings(max_examples=1500, deadline=None, derandomize=True, database=None)
def test_any_text_gives_a_count_or_an_expression_error(text):
    with contextlib.suppress(ExpressionError):
        assert 0 <= evaluate_count(text, NAMES) < 2**63
