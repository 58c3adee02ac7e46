"""Refuses a file that is given twice, since each person in it would be two units."""

import re
from collections.abc import Hashable, Sequence
from pathlib import PurePath

from ..errors import InputError
from .sources import Source

_COPY_MARK = re.compile(r"^copy of |( ?\(\d+\)|[ _-]+copy( \d+| \(\d+\))?| \(copy\))$")


def _twice(first: Source, second: Source, how: str) -> InputError:
    return InputError(
        f"{first} and {second} are {how}, so the same people would be read twice; remove one"
    )


def refuse_aliases(sources: Sequence[Source]) -> None:
    """Refuse files whose names or links show that they are the same, before reading any."""
    first: dict[Hashable, Source] = {}
    for source in sources:
        if (other := first.setdefault(source.plain_path, source)) is not source:
            raise _twice(other, source, "one file under the same name, compressed or not")
        if source.inode and (other := first.setdefault(source.inode, source)) is not source:
            raise _twice(other, source, "one file, by a link")


class Copies:
    """Finds files with the same content."""

    def __init__(self) -> None:
        self._tables: dict[bytes, Source] = {}
        self._records: dict[tuple[bytes, PurePath, str, bool], Source] = {}

    def add_table(self, source: Source) -> None:
        if (other := self._tables.setdefault(source.digest, source)) is not source:
            raise _twice(other, source, "identical tables")

    def add_record(self, source: Source) -> None:
        """Two people may write alike, so an equal file is refused only if named like `x (1)`."""
        name, marks = _COPY_MARK.subn("", source.plain_path.stem.lower())
        key = (source.digest, source.path.parent, name)
        if other := self._records.get((*key, not marks)):
            raise _twice(other, source, "identical, and one is named as a copy of the other")
        self._records[*key, bool(marks)] = source
