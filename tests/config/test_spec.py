import pytest
from hypothesis import given
from hypothesis import strategies as st

from dmlbench.config.spec import parse_spec
from dmlbench.errors import InputError


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("triplet", {}),
        (" triplet() ", {}),
        ("triplet(margin=-2e-1, mining='hard')", {"margin": -0.2, "mining": "hard"}),
        ("triplet(mining=hard)", {"mining": "hard"}),
        ("triplet(relative=false)", {"relative": False}),
        ("triplet(relative=False)", {"relative": False}),
    ],
)
def test_reads_name_and_arguments(text, arguments):
    spec = parse_spec(text)
    assert (spec.label, spec.name, spec.arguments) == (text.strip(), "triplet", arguments)


@pytest.mark.parametrize(
    "text", ["", "triplet(0.2)", "triplet(margin=", "a,b", "triplet(margin=1+len('a'))", "t(**{'a': 1})", "t(a=1, a=2)"]
)
def test_refuses_anything_but_named_literals(text):
    with pytest.raises(InputError, match="Cannot read the loss"):
        parse_spec(text)


@given(st.one_of(st.integers(), st.floats(allow_nan=False, allow_infinity=False), st.booleans(), st.text()))
def test_any_literal_comes_back(value):
    assert parse_spec(f"loss(x={value!r})").arguments == {"x": value}
