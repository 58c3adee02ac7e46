"""Converts one cell to a text, an ID, a label or a JSON value, independently of other rows."""

import dataclasses
import datetime
import math
import os
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from numbers import Integral, Real
from types import SimpleNamespace
from typing import Any

from ..errors import InputError
from .tables import MAX_NESTING, MAX_RECORD_CHARACTERS, fold, too_long

ABSENT: Any = object()
_EXACT_BELOW = 2**53
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)([.,]\d*)?([eE][+-]?\d{1,2})?", re.ASCII)
# A single point is always a decimal point: 17.000 is 17.
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([, ']|\.(?=\d{3}\.))\d{3}(\1\d{3})*([.,]\d*)?")
_folded = lru_cache(maxsize=4096, typed=True)(fold)


class Numeral(str):
    """A number in a JSON file, kept as written so that long ids are not rounded into one."""


class ClassName(str):
    """The name that a ClassLabel gives to an integer."""

    label: str  # what the declared labels call it: the name, or the integer


def is_from(value: object, module: str, *classes: str) -> bool:
    """`isinstance` that imports nothing: if the module is not loaded, no object is of its kind."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, c) for c in classes))


def declared_fields(value: Any) -> list[str] | None:
    """The field names of a dataclass, named tuple, Pydantic model or attrs class, or None."""
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return list(kind._fields)
    names = getattr(kind, "model_fields", None) or getattr(kind, "__fields__", None)
    return list(names) if isinstance(names, dict) else None


def plain(value: Any) -> Any:
    """Convert a library's value to a built-in one: None if missing, and a dict if it has fields."""
    if value is None or type(value) in (str, dict, list, int, float, bool, Numeral, ClassName):
        return value
    if isinstance(value, Enum):
        return plain(value.value)
    if _is_pandas_null(value):
        return None
    if is_from(value, "pyarrow", "Scalar"):
        return plain(value.as_py())
    if is_from(value, "numpy", "datetime64", "timedelta64"):
        return value.astype(f"{value.dtype.kind}8[us]").item()
    if is_from(value, "numpy", "floating"):
        return float(str(value))  # float32's 0.1 stays 0.1
    if is_from(value, "numpy", "void") and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if is_from(value, "numpy", "ndarray", "generic"):
        return list(value) if value.ndim and value.dtype.kind in "mMV" else value.tolist()
    if (names := declared_fields(value)) is not None:
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if hasattr(type(value), "keys") and hasattr(type(value), "__getitem__"):
        return dict(value)
    return list(value) if isinstance(value, tuple) else value


def _is_pandas_null(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)


def by_folded_name(row: Mapping[Any, Any]) -> dict[str, Any]:
    return dict(zip(map(_folded, row), row.values(), strict=True))


def find(cells: Mapping[str, Any], path: str) -> Any:
    """The column of that name or else, for `a.b`, the field b of the column a. Or ABSENT."""
    if path in cells or "." not in path:
        return cells.get(path, ABSENT)
    for dot in re.finditer(r"\.", path):
        inner = plain(cells.get(path[: dot.start()]))
        if isinstance(inner, list):
            inner = dict(enumerate(inner))
        if not isinstance(inner, dict):
            continue
        if (found := find(by_folded_name(inner), path[dot.end() :])) is not ABSENT:
            return found
    return ABSENT


def as_text(value: Any, place: str) -> str:
    if type(value) is not str:
        value = _spelled(None if value is ABSENT else plain(value), place)
    if len(value) > MAX_RECORD_CHARACTERS:
        raise too_long(place)
    return _cleaned(value.strip())


def _cleaned(text: str) -> str:
    text = text.replace("\r\n", "\n")
    # Half a surrogate pair, which JSON allows, would stop the tokenizer.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _spelled(value: Any, place: str) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value.removesuffix(".0") if isinstance(value, Numeral) else str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, Integral):
        return str(value)
    if isinstance(value, Real | Decimal):
        if math.isnan(value):
            return ""
        if isinstance(value, float) and abs(value) >= _EXACT_BELOW:
            raise InputError(f"{place} holds a number too large to be exact; read it as text")
        # One missing value turns a DataFrame's whole column of integers into floats.
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if isinstance(value, Iterable):
        raise InputError(
            f"{place} holds a list or an object where a text belongs; flatten it, "
            "or name a field within it, as in --text-column ticket.body"
        )
    if _has_only_a_repr(value):
        raise InputError(
            f"{place} holds an object of the type {type(value).__name__} where a text belongs; "
            "give texts, dicts, dataclasses, named tuples or Pydantic models"
        )
    return str(value)


def _has_only_a_repr(value: object) -> bool:
    return not any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])


def refuse_a_path(value: object, place: str) -> None:
    if type(value) is not str and isinstance(value, os.PathLike):
        raise InputError(
            f"{place} holds a path where a text belongs; give the files' folder, or their texts"
        )


def one_spelling(text: str) -> str:
    """Normalise a number: 17, 17.0 and 1.7e1 all give 17. A code such as 007 is unchanged."""
    if text.isascii() and text.isdigit():
        return text
    number = unicodedata.normalize("NFKC", text)  # for full-width digits and no-break spaces
    if grouped := _THOUSANDS.fullmatch(number):
        number = number.replace(grouped[1], "")
    if not _NUMBER.fullmatch(number):
        return text
    digits = f"{Decimal(number.replace(',', '.')):f}"
    digits = digits.rstrip("0").removesuffix(".") if "." in digits else digits
    return "0" if digits == "-0" else digits


class Labels:
    """Finds the declared label that a cell means."""

    def __init__(self, declared: Sequence[str]) -> None:
        numbers = [one_spelling(fold(label)) for label in declared]
        times = Counter(numbers)
        # If 1.1 and 1.10 are both declared they are codes, and match only as written.
        self._by_number = {
            n: label for n, label in zip(numbers, declared, strict=True) if times[n] == 1
        }
        self._by_name = {fold(label): label for label in declared}

    def match(self, value: object, place: str) -> str | None:
        spellings = [value.label if isinstance(value, ClassName) else value]
        if isinstance(value, Enum):
            spellings += [value.name, str(value)]
        for spelling in spellings:
            name = _folded(as_text(spelling, place))
            if label := self._by_name.get(name) or self._by_number.get(one_spelling(name)):
                return label
        return None


def as_json(value: Any, depth: int = 0) -> Any:
    """Convert `value` to JSON's types. Raises ValueError if JSON cannot hold it."""
    if depth > MAX_NESTING:
        raise ValueError("nested too deep")
    value = plain(value)
    if isinstance(value, Numeral):
        value = int(value) if value.lstrip("-").isdigit() else float(value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return _cleaned(value)
    if isinstance(value, Real | Decimal):
        number = float(value)
        # Whole numbers lose their point, or one missing value would respell a DataFrame's column.
        if number.is_integer() and isinstance(value, Decimal):
            return int(value)
        if number.is_integer() and abs(number) < _EXACT_BELOW:
            return int(number)
        return number if math.isfinite(number) else None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return f"{'-' * (value.days < 0)}PT{as_json(abs(value).total_seconds())}S"
    if isinstance(value, dict):
        return {_cleaned(str(name)): as_json(item, depth + 1) for name, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted((as_json(item, depth + 1) for item in value), key=str)
    if isinstance(value, Sequence):
        return [as_json(item, depth + 1) for item in value]
    if _has_only_a_repr(value):
        raise ValueError("an object with no text")
    return _cleaned(str(value))
