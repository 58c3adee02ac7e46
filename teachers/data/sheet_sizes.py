"""Measures a workbook before it is opened, since calamine allocates a sheet's whole rectangle."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial

from ..errors import InputError
from .sources import Source
from .unpacking import open_member

MAX_CELLS = 50_000_000
# A row, a cell or a cell's value, with the column and the row that it names, if any. An XML parser
# would refuse files that calamine reads, such as those with a control character in a text.
_TAG = re.compile(
    rb"<(?:[\w.-]++:)?(row|c|v|is)(?=[\s/>])"
    rb"""(?:[^<]*?\sr\s*=\s*["']([A-Za-z]{0,9})0*(\d{0,12}))?"""
)
_LONGEST_TAG = 4096


def refuse_if_too_large(source: Source, content: bytes) -> None:
    if not content.startswith(b"PK"):  # an .xls file, which is not compressed and has small sheets
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        source.allowance.check(sum(member.file_size for member in archive.infolist()))
        left = MAX_CELLS
        for member in archive.infolist():
            chunks = source.allowance.chunks(partial(open_member, archive, member))
            cells = 0
            for height, width in _extents(chunks):
                if (cells := height * width) > left:
                    raise InputError(
                        f"{source} spans more than {MAX_CELLS:,} cells, from A1 to each sheet's "
                        "last filled row and column; delete stray cells far from the table, or "
                        "save the sheet as .csv"
                    )
            left -= cells


def _extents(chunks: Iterable[bytes]) -> Iterator[tuple[int, int]]:
    """The height and width of the filled cells so far. A cell with only a style takes no room."""
    height = width = row = column = cell_row = 0
    unfinished = b""
    for chunk in chunks:
        text, bracket, last = (unfinished + chunk).rpartition(b"<")
        unfinished = (bracket + last)[:_LONGEST_TAG]
        for tag, letters, digits in _TAG.findall(text):
            if tag == b"c":
                column = _column_number(letters) if letters else column + 1
                cell_row = int(digits) if digits else row
            elif tag == b"row":
                row, column = int(digits) if digits else row + 1, 0
            elif cell_row > height or column > width:
                height, width = max(height, cell_row), max(width, column)
        yield height, width


@lru_cache(maxsize=2**14)
def _column_number(letters: bytes) -> int:
    digits = enumerate(reversed(letters.upper()))
    return sum((letter - ord("A") + 1) * int(26**place) for place, letter in digits)
