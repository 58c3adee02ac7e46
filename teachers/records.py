"""Records from a file, a list or a DataFrame. What a row becomes depends on that row alone."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from .errors import InputError
from .formats import Table, numbered, read_table

Data = str | os.PathLike[str] | Iterable[Any]


@dataclass(frozen=True, repr=False)
class Record:
    text: str
    label: str | None = None
    user: str | None = None


def fold(name: object) -> str:
    """Column names and labels match whatever their case and surrounding spaces."""
    return str(name).strip().casefold()


def read_records(
    data: Data,
    *,
    text_column: str | None = None,
    label_column: str | None = None,
    labels: Sequence[str] | None = None,
    user_column: str | None = None,
    encoding: str = "utf-8",
) -> list[Record]:
    """Rows with no text are left out, and so are those with none of `labels`, if given."""
    table = _as_table(data, encoding)
    if text_column is None:
        text_column = "text" if label_column or user_column else _default_text_column(table.header)
    wanted = {"text": text_column, "label": label_column, "user": user_column}
    columns = {role: name for role, name in wanted.items() if name is not None}
    if table.header is not None:
        _check_header(table.header, columns)

    declared = {fold(label) for label in labels or ()}
    records, has_rows = [], False
    seen: set[str] = set()
    for place, row in table.rows:
        cells = (
            {fold(name): value for name, value in row.items()}
            if isinstance(row, Mapping)
            else {fold(text_column): row}
        )
        has_rows = True
        seen.update(role for role, name in columns.items() if fold(name) in cells)
        if declared and fold(_string(cells.get(fold(label_column)), place)) not in declared:
            continue
        values = {role: _string(cells.get(fold(name)), place) for role, name in columns.items()}
        if not values["text"]:
            continue
        if values.get("user") == "":
            raise InputError(
                f"{place} has no value in the column {user_column!r}; every row needs its user"
            )
        records.append(Record(**values))
    if has_rows and table.header is None:
        _check_header({columns[role] for role in seen}, columns)
    return records


def _as_table(data: Data, encoding: str) -> Table:
    if isinstance(data, str | os.PathLike):
        if isinstance(data, str) and not os.path.exists(data):  # noqa: PTH110
            # The string is not repeated, since it may be a private text passed by mistake.
            raise InputError("the data file does not exist; give its path, or a list of texts")
        return read_table(Path(data), encoding)
    if hasattr(data, "columns") and hasattr(data, "notna"):
        frame: Any = data
        header = [str(name) for name in frame.columns]
        cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        return numbered([dict(zip(header, row, strict=True)) for row in cells], header or None)
    if isinstance(data, Mapping | bytes) or not isinstance(data, Iterable):
        raise InputError("the data must be a path, a pandas DataFrame, or a list of texts or dicts")
    return numbered(list(data.dropna() if hasattr(data, "dropna") else data))


def _default_text_column(header: Sequence[str] | None) -> str:
    # A lone name with a separator in it is more likely several columns, split the wrong way.
    if header is not None and len(header) == 1 and not set(header[0]) & set(",;\t|"):
        return header[0]
    return "text"


def _check_header(header: Iterable[str], columns: Mapping[str, str]) -> None:
    # The names found are not listed: in a file with no header they are somebody's record.
    names = [fold(name) for name in header]
    for role, name in columns.items():
        if names.count(fold(name)) > 1:
            raise InputError(f"the data has more than one column {name!r}; rename all but one")
        if fold(name) not in names:
            raise InputError(
                f"the data has no column {name!r}; name the right one with --{role}-column "
                "(a .csv file starts with its header and is separated by commas)"
            )


def _string(value: object, place: str) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    elif isinstance(value, Real) and not isinstance(value, bool):
        # One missing value turns a DataFrame's whole column of integers into floats.
        if math.isnan(value):
            return ""
        if isinstance(value, float) and abs(value) >= 2**53:
            raise InputError(f"{place} holds a number too large to be exact; read it as text")
        value = int(value) if float(value).is_integer() else value  # type: ignore[call-overload]
    elif isinstance(value, Iterable) and not isinstance(value, str):
        raise InputError(f"{place} holds a list or an object where a text belongs; flatten it")
    # Half a surrogate pair, which JSON allows, would stop the tokenizer.
    return "" if value is None else str(value).strip().encode(errors="backslashreplace").decode()
