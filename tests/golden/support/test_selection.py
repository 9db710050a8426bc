import pytest
from _pytest.mark.expression import Expression
from hypothesis import given, settings
from hypothesis import strategies as st

from golden import GoldenError
from golden.support.selection import matcher, may_match

WORDS = ["exp", "Float16", "dim:1", "exp_/", "2x3", "1"]
expressions = st.recursive(
    st.sampled_from(WORDS),
    lambda inner: (
        st.builds("not {}".format, inner)
        | st.builds("({})".format, inner)
        | st.builds("{} {} {}".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
)


@settings(derandomize=True, max_examples=200)
@given(expressions, st.lists(st.sampled_from(WORDS)).map("/".join))
def test_an_expression_matches_as_it_does_in_pytest(expression, case_id):
    expected = Expression.compile(expression).evaluate(lambda word: word.lower() in case_id.lower())

    assert matcher(expression)(case_id) == expected


@pytest.mark.parametrize("expression", ["exp and", "exp log", "(exp", "exp (log)", "()"])
def test_a_malformed_expression_is_refused(expression):
    with pytest.raises(GoldenError, match="not an expression"):
        matcher(expression)


@given(expressions, st.lists(st.sampled_from(WORDS)).map("/".join), st.sets(st.sampled_from(WORDS)))
def test_no_id_that_matches_is_ruled_out_by_some_of_its_words(expression, case_id, asked):
    known = {word.lower(): word.lower() in case_id.lower() for word in asked}

    assert may_match(expression, known) or not matcher(expression)(case_id)


def test_one_known_word_can_rule_an_id_out():
    assert not may_match("topk and not float16", {"topk": False})
    assert may_match("topk or float16", {"topk": False})
