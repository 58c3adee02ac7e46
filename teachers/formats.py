"""Turns a file into rows. Messages give a line number and never the file's content."""

import csv
import io
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .errors import InputError

_MAX_FIELD_CHARACTERS = 2**31 - 1


@dataclass(frozen=True)
class Table:
    """Rows with their place in the source, such as "line 7". A row is a mapping or a bare text."""

    rows: Iterator[tuple[str, object]] = field(repr=False)
    header: Sequence[str] | None = field(default=None, repr=False)


def read_text(path: Path, encoding: str = "utf-8") -> str:
    try:
        return path.read_bytes().decode(encoding).removeprefix("\ufeff")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    except LookupError:
        raise InputError(f"unknown encoding {encoding}; try utf-8, utf-16 or cp1252") from None
    except UnicodeDecodeError as error:
        place = ", line " + str(error.object.count(b"\n", 0, error.start) + 1)
    except UnicodeError:
        place = ""
    raise InputError(f"{path}{place} is not {encoding}; save the file as UTF-8 or pass --encoding")


def _lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    lines = io.StringIO(read_text(path, encoding), newline=None)
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def _plain(path: Path, encoding: str) -> Table:
    return Table((f"line {number}", line) for number, line in _lines(path, encoding))


def _delimited(path: Path, encoding: str) -> Table:
    csv.field_size_limit(_MAX_FIELD_CHARACTERS)
    source = io.StringIO(read_text(path, encoding), newline="")
    reader = csv.reader(
        source, delimiter="\t" if path.suffix.lower() == ".tsv" else ",", strict=True
    )

    def filled_rows() -> Iterator[tuple[str, list[str]]]:
        start = 1
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield f"line {start}", cells
                start = reader.line_num + 1
        except csv.Error:
            raise InputError(
                f"{path}, line {start} has an unbalanced quote; "
                'put the field in quotes and write each " inside it as ""'
            ) from None

    rows = filled_rows()
    _, header = next(rows, ("", []))

    def mappings() -> Iterator[tuple[str, object]]:
        for place, cells in rows:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{path}, {place} has more fields than the header; "
                    "quote fields that hold the separator, and start the file with its header"
                )
            # Many programs write .tsv with no quoting, so this is more likely several rows.
            if reader.dialect.delimiter == "\t" and any("\t" in c and "\n" in c for c in cells):
                raise InputError(
                    f"{path}, {place} opens a quote that takes in the rows after it; "
                    "remove the quote, or save the data as .csv or .jsonl"
                )
            yield place, dict(zip(header, cells, strict=False))

    return Table(mappings(), header or None)


def _parse_json(text: str, path: Path, first_line: int) -> object:
    try:
        # Numbers stay text, so that long user ids are not rounded into one. 7.0 is user 7.
        return json.loads(text, parse_int=str, parse_float=lambda x: x.removesuffix(".0"))
    except json.JSONDecodeError as error:
        line, cause = first_line + error.lineno - 1, error.msg.removesuffix(" at")
    except RecursionError:
        line, cause = first_line, "nested too deeply"
    raise InputError(
        f"{path}, line {line} is not valid JSON ({cause}); "
        "a .json file holds one list, and a .jsonl file one value a line"
    )


def _json(path: Path, encoding: str) -> Table:
    items = _parse_json(read_text(path, encoding).rstrip() or "[]", path, 1)
    if not isinstance(items, list):
        raise InputError(f"{path} must hold a list of texts or of objects")
    return numbered(items)


def _json_lines(path: Path, encoding: str) -> Table:
    return Table(
        (f"line {number}", _parse_json(line.rstrip(), path, number))
        for number, line in _lines(path, encoding)
    )


def _parquet(path: Path, encoding: str) -> Table:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.read_table(path)
        return numbered(table.to_pylist(), table.column_names)
    except (OSError, OverflowError, ValueError):
        raise InputError(f"cannot read {path} as Parquet; check the path and the file") from None


def numbered(items: Sequence[object], header: Sequence[str] | None = None) -> Table:
    return Table(((f"row {number}", item) for number, item in enumerate(items, 1)), header)


_READERS: dict[str, Callable[[Path, str], Table]] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".json": _json,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".parquet": _parquet,
    ".txt": _plain,
}


def read_table(path: Path, encoding: str) -> Table:
    if (reader := _READERS.get(path.suffix.lower())) is None:
        raise InputError(f"{path}: a data file's name must end in one of {', '.join(_READERS)}")
    return reader(path, encoding)
