"""`-k` expressions, as pytest reads them: substrings in any case, joined by `and`, `or`, `not` and parentheses."""

import ast
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from golden.errors import GoldenError

Matcher = Callable[[str], bool]


def matcher(expression: str | None) -> Matcher:
    if not expression or not expression.strip():
        return lambda case_id: True
    words: list[str] = []

    def placeholder(match: re.Match[str]) -> str:
        if match[0] in ("and", "or", "not"):
            return match[0]
        words.append(match[0].lower())
        return str(len(words) - 1)

    def build(node: ast.expr) -> Matcher:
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
    return lambda case_id: matches(case_id.lower())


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
