"""Rows of cells, from CSV or a workbook, as a table."""

from collections.abc import Iterable, Iterator

from ..errors import InputError
from .headers import Row, trimmed
from .sources import Source
from .tables import ReadOptions, Table, nameless


def headed_table(
    source: Source, rows: Iterable[Row], header: Row, request: ReadOptions, word: str, kind: str
) -> Table:
    """A table from a `header` and the `rows` below it. Messages call a row by `word`."""
    names = [str(cell) for cell in header.cells]
    used = [(names[place], place) for place in request.used(names)]
    # Skip a header that is repeated, as in joined files. With one column it could be a record.
    repeat = trimmed(names) if len(trimmed(names)) > 1 else None
    blank = [place for place, name in enumerate(names) if not name.strip()]
    unnamed: dict[int, str] = {}

    def mappings() -> Iterator[tuple[str, object]]:
        for line, _, cells in rows:
            width = len(cells)
            if width > len(names) and trimmed(cells[len(names) :]):
                if not request.is_structured:
                    raise InputError(
                        f"{source}, {word} {line} has more fields than the header; quote fields "
                        "that hold the separator, and name the header's text column with "
                        "--text-column"
                    )
                yield f"{word} {line}", None
                continue
            first = str(cells[0]).lstrip("\ufeff")
            if repeat and first == repeat[0] and trimmed([first, *cells[1:]]) == repeat:
                continue
            for place in blank:
                if place not in unnamed and place < width and str(cells[place]).strip():
                    unnamed[place] = nameless(place)
            yield f"{word} {line}", {name: cells[place] for name, place in used if place < width}

    format = f"{kind}, header in {word} {header.line}"
    return Table(mappings(), format, names or None, unnamed=unnamed)


def headless_table(rows: Iterable[Row], request: ReadOptions, word: str, kind: str) -> Table:
    """Columns are called 1, 2 and so on. If none is asked for, a row is its one cell."""
    unnamed: dict[int, str] = {}

    def mappings() -> Iterator[tuple[str, object]]:
        for line, _, cells in rows:
            if not request.names_a_column:
                yield f"{word} {line}", cells[-1]
                continue
            for place, cell in enumerate(cells):
                if place not in unnamed and str(cell).strip():
                    unnamed[place] = str(place + 1)
            yield f"{word} {line}", {str(number): cell for number, cell in enumerate(cells, 1)}

    return Table(mappings(), f"{kind}, with no header", unnamed=unnamed, is_headless=True)


def several_columns(source: Source) -> InputError:
    return InputError(
        f"{source} seems to have several columns; give the number of the one with the texts, "
        "as in --no-header --text-column 2"
    )
