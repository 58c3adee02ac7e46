"""The sheet of a workbook that holds the data."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..errors import InputError
from .grids import headed_table, headless_table, several_columns
from .headers import (
    TOP_ROWS,
    Cells,
    Row,
    below_the_header,
    find_header,
    refuse_if_ambiguous,
    trimmed,
)
from .sheet_sizes import refuse_if_too_large
from .sources import Source
from .tables import ReadOptions, Table, fold, nameless
from .unpacking import ZIP_FAULTS

MAX_MERGED_ROWS = 10_000_000


class _Sheet(NamedTuple):
    rows: list[Row]
    merged: Sequence[tuple[tuple[int, int], tuple[int, int]]]  # corners, counted from 0


def _sheets(source: Source, wanted: str | None) -> dict[str, _Sheet]:
    """The workbook's sheets that are not empty, or only the `wanted` one."""
    from python_calamine import CalamineError, CalamineWorkbook

    sheets, content = {}, source.binary()
    try:
        refuse_if_too_large(source, content)
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            if wanted is not None and wanted not in book.sheet_names:
                raise InputError(f"{source} has no sheet {wanted!r}; check --sheet")
            for name in book.sheet_names if wanted is None else [wanted]:
                sheet = book.get_sheet_by_name(name)
                if rows := _filled(sheet.to_python(skip_empty_area=False)):
                    sheets[name] = _Sheet(rows, sheet.merged_cell_ranges or ())
    except (CalamineError, OSError, *ZIP_FAULTS):
        raise InputError(
            f"cannot read {source} as a workbook; save it as .xlsx with no password, or as .csv"
        ) from None
    return sheets


def _filled(rows: Sequence[Cells]) -> list[Row]:
    """The rows that are not empty, unpadded, since one wide record would pad all the others."""
    numbered = enumerate(map(trimmed, rows), 1)
    return [Row(number, number, cells) for number, cells in numbered if cells]


def workbook(source: Source, request: ReadOptions) -> Table:
    if not (sheets := _sheets(source, request.sheet)):
        return Table(iter(()), "an empty workbook")
    tops = {name: {"": sheet.rows[:TOP_ROWS]} for name, sheet in sheets.items()}
    headers = {name: find_header(top, request) for name, top in tops.items()}
    most = max(header.named for header in headers.values())
    name, *rivals = (name for name in sheets if request.no_header or headers[name].named == most)
    if rivals:
        raise InputError(
            f"{source} has several sheets that may hold the data; name one with --sheet"
        )
    sheet, kind = sheets[name], f"the sheet {name!r} of a workbook"
    last = sheet.rows[-1].line
    if sum(max(0, min(end, last) - top) for (top, _), (end, _) in sheet.merged) > MAX_MERGED_ROWS:
        raise InputError(
            f"{source} has merged cells that cover more than {MAX_MERGED_ROWS:,} rows in all; "
            "unmerge them, or save the sheet as .csv"
        )
    if request.no_header:
        return _headless(source, sheet, request, kind)
    refuse_if_ambiguous(source, tops[name], headers[name], request)
    header = headers[name].row
    width, start = len(header.cells), sheet.rows.index(header)
    below = (Row(line, line, _fitted(cells, width)) for line, _, cells in sheet.rows[start + 1 :])
    rows = list(below_the_header(source, below, header, sheet.rows[:start], request.skip_rows))
    texts = [place for place, cell in enumerate(header.cells) if fold(cell) in request.content]
    table = headed_table(source, _unmerged(rows, sheet, texts), header, request, "row", kind)
    for row in sheet.rows[start + 1 :]:
        beyond = enumerate(row.cells[width:], width)
        table.unnamed.update(
            (place, nameless(place)) for place, cell in beyond if str(cell).strip()
        )
    return table


def _fitted(cells: Cells, width: int) -> Cells:
    return [*cells[:width], *[""] * (width - len(cells))]


def _headless(source: Source, sheet: _Sheet, request: ReadOptions, kind: str) -> Table:
    rows = sheet.rows[request.skip_rows :]
    columns = {place for row in rows for place, cell in enumerate(row.cells) if str(cell).strip()}
    if len(columns) > 1 and not request.names_a_column:
        raise several_columns(source)
    text_columns = [int(name) - 1 for name in request.content if name.isdecimal() and int(name)]
    return headless_table(_unmerged(rows, sheet, text_columns), request, "row", kind)


def _unmerged(rows: Sequence[Row], sheet: _Sheet, text_columns: Sequence[int]) -> Iterator[Row]:
    """Copy a vertically merged cell into each of its rows that has a text in `text_columns`.

    A merged text therefore stays one record. A copy for each row would weaken its privacy.
    """
    cells_at = {row.line: row.cells for row in rows} if sheet.merged else {}
    shared: dict[int, dict[int, object]] = {}
    for (top, column), (bottom, _) in sheet.merged:
        if column < len(cells := cells_at.get(top + 1, ())):
            for line in range(top + 2, min(bottom + 1, rows[-1].line) + 1):
                shared.setdefault(line, {})[column] = cells[column]
    for row in rows:
        given = shared.get(row.line)
        if given and any(
            str(cell).strip() for place in text_columns for cell in row.cells[place:][:1]
        ):
            cells = _fitted(row.cells, max(len(row.cells), max(given) + 1))
            yield row._replace(cells=[given.get(place, cell) for place, cell in enumerate(cells)])
        else:
            yield row
