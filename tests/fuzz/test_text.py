"""Whatever the text, a parser gives a value or its own error."""

import contextlib
import json
import math
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelfarm import Target, UsageError
from kernelfarm.model.expressions import ExpressionError, evaluate, evaluate_count
from kernelfarm.model.selector import Selector
from kernelfarm.model.target_kinds import ATTRIBUTES
from tests.fuzz.budget import examples
from tests.support.jobs import device

# With lone surrogates, which JSON can spell and a command line can hold.
ANY_TEXT = st.text(st.characters(exclude_categories=()) | st.sampled_from("'\"\\ =,-\0\ud800"), max_size=8)


def one_of(words):
    return st.sampled_from(words.split())


NAMES = {"n": 1000, "BLOCK": 64, "SCALE": 2.5, "ON": True, "MODE": "fast"}
OPERATOR = one_of("+ - * / // % ** << >> & | ^ @ < <= == != and or in is")
ARITHMETIC = st.recursive(
    st.sampled_from(list(NAMES)) | one_of("0 1 -1 0.5 -0.0 1e308 1e999 1023 1j 'a' None x 2**1023") | ANY_TEXT,
    lambda inner: (
        st.builds("({} {} {})".format, inner, OPERATOR, inner)
        | st.builds("{}({})".format, one_of("- + not ~ cdiv min max n"), st.lists(inner, max_size=3).map(", ".join))
        | st.builds("({} if {} else {})".format, inner, inner, inner)
    ),
    max_leaves=8,
)


@given(ARITHMETIC)
@examples(300)
def test_expressions(text):
    with contextlib.suppress(ExpressionError):
        assert math.isfinite(evaluate(text, NAMES))
        assert 0 <= evaluate_count(text, NAMES) < 2**63


WORD = one_of("0 1 64 -1 true native sm_80 sm_90a gfx90a gfx1100:xnack- +avx2,-fma llvm nvidia/nvidia-t4") | ANY_TEXT
VALUE = WORD | st.integers() | st.floats() | st.booleans() | st.none() | st.lists(WORD | st.integers(), max_size=2)


@st.composite
def targets(draw, depth=0):
    kind = draw(st.sampled_from([*ATTRIBUTES, "nvidia/nvidia-t4", "amd/mi50"]))
    attributes = draw(st.dictionaries(st.sampled_from(["kind", *ATTRIBUTES.get(kind, ["tag"])]), VALUE, max_size=3))
    if depth < 2 and draw(st.integers(0, 4)) == 4:
        attributes["host"] = draw(targets(depth + 1))
    if draw(st.booleans()):
        return json.dumps({"kind": kind, **attributes})
    return shlex.join([kind, *(f"-{name}={value}" for name, value in attributes.items())])


@given(targets() | ANY_TEXT)
@examples(300)
def test_targets(text):
    try:
        target = Target.parse(text)
    except UsageError:
        return
    assert str(target).isprintable()
    assert Target.parse(str(target)) == Target.parse(json.dumps(target.to_json())) == target
    assert all(isinstance(value, int) for value in target.macros.values())


def test_hosts_do_not_nest():
    target = {"kind": "llvm", "model": "it's"}
    for _ in range(100):
        target = {"kind": "llvm", "host": target}
    with pytest.raises(UsageError, match="a host of its own"):
        Target.parse(json.dumps(target))


@given(st.lists(one_of("cpu OpenCL all epyc lab lab/cpu:0 rack=3 server= =") | ANY_TEXT, max_size=4).map(",".join))
@examples(150)
def test_selectors(text):
    try:
        selector = Selector.parse(text)
    except UsageError:
        return
    known = device(id="lab/cpu:0", server="lab", labels={"rack": "3"})
    assert selector.matches(known) == all(Selector.parse(term).matches(known) for term in selector.terms)
