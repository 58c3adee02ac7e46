"""Finds the columns that a run does not use, since one of them may identify a row's user."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from .tables import Table, fold, leads_to, nameless
from .values import ABSENT, find, plain

RARE_KEYS = "(other keys)"


class RowKeys:
    """Counts the keys of a table's rows, and those of the objects that lie on one of `paths`."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.parents = sorted(
            {path[:end] for path in paths for end, char in enumerate(path) if char == "."}
        )
        self.rows = 0
        # Rows mostly have the same keys, so a row costs one count, however many it has.
        self._layouts: Counter[tuple[str, tuple[Any, ...]]] = Counter()
        self._scalars: Counter[str] = Counter()

    def add(self, row: object, cells: dict[str, Any] | None) -> None:
        self.rows += 1
        if cells is None:
            return
        if isinstance(row, dict):
            self._layouts["", tuple(row)] += 1
        for parent in self.parents:
            if (value := find(cells, parent)) is ABSENT or (value := plain(value)) is None:
                continue
            if isinstance(value, dict):
                self._layouts[f"{parent}.", tuple(value)] += 1
            elif isinstance(value, list):
                self._layouts[f"{parent}.", tuple(range(len(value)))] += 1
            else:  # `user` beside a column that is called `user.comment`
                self._scalars[parent] += 1

    def counts(self) -> Iterable[tuple[str, int]]:
        yield from self._scalars.items()
        for (prefix, keys), count in self._layouts.items():
            names = {fold(name): name for name in (prefix + str(key).strip() for key in keys)}
            yield from ((name, count) for path, name in names.items() if path not in self.parents)


class UnusedColumns:
    """Collects the unused columns of all tables.

    A JSON key may itself be private data. So a name is listed only if a header or schema declares
    it, or most rows have it.
    """

    def __init__(self) -> None:
        self._names: dict[str, str] = {}  # by their folded form
        self._public: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._rows = 0

    def add(self, table: Table, keys: RowKeys, used: Iterable[str]) -> None:
        """Call it once the table's rows have been read. `used` are folded paths."""
        if table.is_document:
            return
        self._rows += keys.rows
        paths = set(used)
        declared = [
            name.strip() or nameless(place)
            for place, name in enumerate(table.header or table.schema or ())
            if name.strip() or table.schema
        ]
        self._public.update(map(fold, [*declared, *table.unnamed.values()]))
        found = [(name, 0) for name in declared if fold(name) not in keys.parents]
        found += [(name, 0) for _, name in sorted(table.unnamed.items())]
        if not table.is_headless:
            found += keys.counts()
        for name, count in found:
            path = fold(name)
            if path not in paths and not ("." in path and self._is_within(path, paths, keys)):
                self._names.setdefault(path, name)
                self._counts[path] += count

    @staticmethod
    def _is_within(path: str, used: set[str], keys: RowKeys) -> bool:
        return any(leads_to(parent, path) for parent in keys.parents if parent in used)

    def names(self) -> list[str]:
        least = max(self._rows // 2 + 1, 2)
        named = [
            name
            for path, name in self._names.items()
            if path in self._public or (path and self._counts[path] >= least)
        ]
        return named + [RARE_KEYS] * (len(named) < len(self._names))
