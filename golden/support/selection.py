"""`-k` expressions, as pytest reads them: substrings in any case, joined by `and`, `or`, `not` and parentheses."""

import ast
import itertools
import re
from collections.abc import Callable, Container, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from golden.errors import GoldenError

Matcher = Callable[[str], bool]
_Test = Callable[[Container[Any]], bool]

_MOST_UNKNOWN = 8  # words, whose every combination is tried


def matcher(expression: str | None) -> Matcher:
    if not expression or not expression.strip():
        return lambda case_id: True
    _, matches = _parsed(expression)
    return lambda case_id: matches(case_id.lower())


def words_in(expression: str) -> set[str]:
    return set(_parsed(expression)[0])


def may_match(expression: str, known: dict[str, bool]) -> bool:
    """Whether some id could match, given for a few of the expression's words whether that id holds them."""
    words, matches = _parsed(expression)
    present, unknown = {word for word, holds in known.items() if holds}, set(words) - known.keys()
    if len(unknown) > _MOST_UNKNOWN:
        return True
    choices = (itertools.combinations(unknown, count) for count in range(len(unknown) + 1))
    return any(matches(present.union(chosen)) for chosen in itertools.chain(*choices))


@lru_cache(maxsize=16)
def _parsed(expression: str) -> tuple[list[str], _Test]:
    """Its words, and a test of whatever holds some of them: a text, or a set of words."""
    words: list[str] = []

    def placeholder(match: re.Match[str]) -> str:
        if match[0] in ("and", "or", "not"):
            return match[0]
        words.append(match[0].lower())
        return str(len(words) - 1)

    def build(node: ast.expr) -> _Test:
        match node:
            case ast.Constant(value=int(index)):
                return lambda text: words[index] in text
            case ast.UnaryOp(op=ast.Not()):
                inner = build(node.operand)
                return lambda text: not inner(text)
            case ast.BoolOp():
                parts, join = [build(value) for value in node.values], all if isinstance(node.op, ast.And) else any
                return lambda text: join(part(text) for part in parts)
        raise SyntaxError

    try:
        matches = build(ast.parse(re.sub(r"[^\s()]+", placeholder, " ".join(expression.split())), mode="eval").body)
    except (SyntaxError, RecursionError):
        raise GoldenError(
            f"-k {expression!r} is not an expression. "
            "Join parts of case ids with and, or, not: -k 'exp and not float16'."
        ) from None
    return words, matches


def op_matches(op: str, pattern: str) -> bool:
    """A shell-style pattern for an op's whole name, or for its end: `linear` or `torch.nn.functional.*`."""
    return fnmatchcase(op, pattern) or fnmatchcase(op, f"*.{pattern}")


def select(ids: Sequence[str], expression: str | None, name: str) -> list[int]:
    matches = matcher(expression)
    positions = [position for position, case_id in enumerate(ids) if matches(case_id)]
    if ids and not positions:
        raise nothing_matches(expression, ids, name)
    return positions


def nothing_matches(expression: str | None, ids: Sequence[str], name: str) -> GoldenError:
    if not ids:
        return GoldenError(f"{name} holds no cases. Record it again.")
    return GoldenError(f"-k {expression!r} matches no case of {name}. Their ids look like {ids[0]}.")
