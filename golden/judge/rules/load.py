"""Tolerances and known differences, from `golden.toml` or `[tool.golden]` in `pyproject.toml`."""

import difflib
import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import msgspec

from golden.errors import GoldenError
from golden.judge.rules.spelling import names_device, names_op
from golden.judge.symptom import CHANGES_OF_FORM, Symptom
from golden.model.dtypes import DTYPES
from golden.model.records import Call, Environment, Record
from golden.support import slow

SYMPTOMS = [symptom.value for symptom in Symptom if symptom is not Symptom.NONE]
_NEED_MESSAGE = (*CHANGES_OF_FORM, Symptom.DISTRIBUTION, Symptom.EXCEPTION, Symptom.ERROR)
_DTYPE_ALIASES = {
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "float": "float32",
    "fp32": "float32",
    "double": "float64",
    "fp64": "float64",
}

Bound = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]


class Rule(Record, frozen=True, kw_only=True):
    reason: Annotated[str, msgspec.Meta(pattern=r"\S")]
    op: str | None = None
    case: str | None = None
    dtype: str | None = None
    device: str | None = None  # the kind, or a pattern for the chip, of the second recording

    def covers(self, case_id: str, call: Call, dtypes: Iterable[str], environment: Environment) -> bool:
        return (
            (self.op is None or names_op(self.op, call.op))
            and (self.case is None or self.case == case_id or fnmatchcase(case_id, self.case))
            and (self.dtype is None or self.dtype in dtypes)
            and self.is_for(environment)
        )

    def is_for(self, environment: Environment) -> bool:
        return self.device is None or names_device(self.device, environment)

    def __str__(self) -> str:
        scope = [f"{key} {value}" for key in ("op", "case", "dtype", "device") if (value := getattr(self, key))]
        return f"{', '.join(scope) or 'every case'}: {self.reason}"


class ToleranceRule(Rule, frozen=True, kw_only=True):
    """Takes the place of the computed tolerance."""

    rtol: Bound
    atol: Bound


class KnownDifference(Rule, frozen=True, kw_only=True):
    symptom: str = Symptom.VALUES  # as typed, until `_rule` has checked it
    max_error: Bound | None = None
    message: str | None = None  # a part of the reported reason


class Rules(Record, frozen=True):
    tolerance: tuple[ToleranceRule, ...] = ()
    known: tuple[KnownDifference, ...] = ()


def find_rules(named: Path | None = None) -> Rules:
    """Load the rules from the named file, or from the nearest folder, this one or one above it, that has any."""
    if named:
        table = _table(named)
        if table is None:
            raise GoldenError(f"{named} has no [tool.golden] table. Add one, or name another file.")
        return _rules(table, named)
    for folder in (Path.cwd(), *Path.cwd().parents):
        paths = [path for path in (folder / "golden.toml", folder / "pyproject.toml") if path.is_file()]
        tables = {path: table for path in paths if (table := _table(path)) is not None}
        if len(tables) > 1:
            raise GoldenError(f"Both golden.toml and pyproject.toml in {folder} hold rules. Keep them in one.")
        if tables:
            path, table = tables.popitem()
            return _rules(table, path)
        if (folder / ".git").exists():  # another project's rules must not pass this one's failures
            break
    return Rules()


def _table(path: Path) -> dict[str, Any] | None:
    try:
        document = slow.tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise GoldenError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise GoldenError(f"{path} is not UTF-8, which TOML requires. Save it as UTF-8.") from None
    except slow.tomllib.TOMLDecodeError as error:
        raise GoldenError(f"{path} is not valid TOML: {error}. Fix that line.") from None
    if path.name == "pyproject.toml" or document.keys() == {"tool"}:
        return document.get("tool", {}).get("golden")
    return document


def _choose(word: str, choices: Iterable[str], what: str, where: str) -> str:
    choices = list(choices)
    if word in choices:
        return word
    close = difflib.get_close_matches(word.lower(), choices, 1)
    advice = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(choices)}."
    raise GoldenError(f"{where}: there is no {what} {word!r}. {advice}")


def _rules(table: dict[str, Any], path: Path) -> Rules:
    kinds: dict[str, type[Rule]] = {"tolerance": ToleranceRule, "known": KnownDifference}
    if not isinstance(table, dict):
        raise GoldenError(
            f"{path}: tool.golden must be a table. Write [[tool.golden.known]] or [[tool.golden.tolerance]]."
        )
    found: dict[str, Any] = {}
    for key, entries in table.items():
        kind = kinds[_choose(key, kinds, "key", str(path))]
        listed = entries if isinstance(entries, list) else [entries]
        found[key] = tuple(_rule(entry, kind, f"{path}, {key} rule {number}") for number, entry in enumerate(listed, 1))
    return Rules(**found)


def _rule(entry: Any, kind: type[Rule], where: str) -> Rule:
    for key in entry if isinstance(entry, dict) else ():
        _choose(key, kind.__struct_fields__, "key", where)
    try:
        rule = msgspec.convert(entry, kind)
    except msgspec.ValidationError as error:
        keys = ", ".join(kind.__struct_fields__)
        raise GoldenError(f"{where}: {error}. Such a rule is a table with the keys {keys}.") from None
    tidy = {key: value.strip() for key in ("op", "case") if (value := getattr(rule, key))}
    if rule.dtype is not None:
        name = rule.dtype.strip().lower().removeprefix("torch.")
        tidy["dtype"] = _choose(_DTYPE_ALIASES.get(name, name), DTYPES, "dtype", where)
    if rule.device is not None:
        tidy["device"] = rule.device.strip().lower().partition(":")[0]
    if isinstance(rule, KnownDifference):
        symptom = tidy["symptom"] = Symptom(_choose(rule.symptom.strip().lower(), SYMPTOMS, "symptom", where))
        if symptom is Symptom.VALUES and rule.max_error is None:
            raise GoldenError(
                f"{where}: state its bound (max_error) or its symptom, so that a further change still fails."
            )
        if symptom in _NEED_MESSAGE and not rule.message:
            raise GoldenError(
                f"{where}: add `message`, a part of the reported reason, so that another {symptom} still fails."
            )
    return msgspec.structs.replace(rule, **tidy)
