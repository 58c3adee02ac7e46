"""A run's records as a table, under the user's own column names."""

import json
from pathlib import Path
from typing import Any

from hotpate.accounting.ledger_file import PathLike
from hotpate.errors import SettingsError
from hotpate.files import replace_file
from hotpate.release.folders import undate
from hotpate.release.receipt import Receipt
from hotpate.release.released import Records, Released
from hotpate.release.spreadsheet import columns_of, to_csv


def table_of(receipt: Receipt, records: Records, with_source: bool = False) -> Records:
    """The run's own records come first in `records`."""
    made, layout = receipt.generation, receipt.record_layout
    names, marks = dict[str, str | None](), set[str]()
    if not layout.shape.fields:
        names = {"text": made.text_column, "messages": made.text_column, "label": made.label_column}
        marks = {"source", "expanded"}
    rows = [{names.get(k) or k: v for k, v in r.items() if k not in marks} for r in records]
    if not with_source:
        return rows
    if "source" in columns_of(rows):
        raise SettingsError("the records have a column 'source'; leave out --with-source")
    seeds = receipt.records if receipt.teachers_records is None else receipt.teachers_records
    return [row | {"source": "teachers" if n < seeds else "student"} for n, row in enumerate(rows)]


def _json_lines(rows: Records) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def _parquet(rows: Records) -> bytes:
    import pyarrow.parquet

    def column(values: list[Any]) -> Any:
        try:
            found = pyarrow.array(values)
            pyarrow.parquet.write_table(pyarrow.table({"_": found}), pyarrow.MockOutputStream())
        except (OverflowError, pyarrow.ArrowException):  # a field may hold several types
            return [None if value is None else json.dumps(value) for value in values]
        return found

    columns = {name: column([row.get(name) for row in rows]) for name in columns_of(rows)}
    pyarrow.parquet.write_table(pyarrow.table(columns), buffer := pyarrow.BufferOutputStream())
    return bytes(buffer.getvalue())


_WRITERS = {
    ".csv": lambda rows: to_csv(columns_of(rows), rows),
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".parquet": _parquet,
}


def export(released: Released, to: PathLike, with_source: bool = False) -> int:
    """The records and any expanded ones. Returns their number."""
    path = Path(to)
    if (writer := _WRITERS.get(path.suffix.lower())) is None:
        raise SettingsError(f"--to must end in one of {', '.join(_WRITERS)}")
    if path.exists():
        raise SettingsError(f"{to} exists, and is left as it is; choose another --to")
    rows = table_of(released.receipt, released.records + released.expanded, with_source)
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, writer(rows))
    undate(path)
    return len(rows)
