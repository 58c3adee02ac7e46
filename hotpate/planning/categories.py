"""What the noisy counts of a record's categories say, and records' values drawn from them."""

import json
import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hotpate.config.schemas import FieldConstraints, Schema
from hotpate.config.shape import as_json
from hotpate.teachers.backends.reductions import Floats

_OTHER, _ENDED, _ABSENT = -3, -2, -1  # every slot's last classes; a list has ended before it
_CELL_STANDS_OUT, _TOTAL_STANDS_OUT = 3, 2  # standard deviations
_MOST_OTHER = 0.2  # of a field whose known values are taken to be all

Classes = tuple[int, ...]  # of one record, in each slot


@dataclass(frozen=True)
class Slot:
    """A field, or one place in a field that is a list. It has values or ranges."""

    field: str
    place: int | None = None
    values: tuple[str, ...] = ()  # as JSON
    edges: tuple[float, ...] = ()

    @property
    def classes(self) -> int:
        return (len(self.values) or len(self.edges) - 1) - _OTHER

    def class_of(self, record: Mapping[str, Any]) -> int:
        if self.field not in record:
            return self.classes + _ABSENT
        value = record[self.field]
        if self.place is not None and isinstance(value, list):
            if len(value) <= self.place:
                return self.classes + _ENDED
            value = value[self.place]
        if self.edges and type(value) in (int, float) and self.edges[0] <= value < self.edges[-1]:
            return bisect_right(self.edges, value) - 1
        text = as_json(value)
        return self.values.index(text) if text in self.values else self.classes + _OTHER


@dataclass(frozen=True)
class Category:
    """A slot's noisy counts, without those that might be noise alone."""

    slot: Slot
    totals: list[int]
    cells: list[tuple[int, int, int]]  # the class before, or the label; its own; their count
    rests: list[int]  # for each class before, how many of its units are in none of those cells

    @classmethod
    def of(cls, slot: Slot, table: NDArray[np.int64], sigma: float) -> Self:
        totals = table[-1] * (table[-1] > _TOTAL_STANDS_OUT * sigma)
        # Values that are each too rare may be many together, and must not go to the few others.
        rare = table[-1, :_OTHER][totals[:_OTHER] == 0]
        if rare.sum() > _TOTAL_STANDS_OUT * sigma * math.sqrt(len(rare)):
            totals[_OTHER] += rare.sum()
        kept = table[:-1] * (table[:-1] > _CELL_STANDS_OUT * sigma) * (totals > 0)
        cells = [(a, b, int(kept[a, b])) for a, b in np.argwhere(kept).tolist()]
        rests = np.maximum((table[:-1] - kept).sum(axis=1), int(sigma))
        return cls(slot, totals.tolist(), cells, rests.tolist())

    @property
    def is_closed(self) -> bool:
        present = sum(self.totals[:_ENDED])
        return present > 0 and self.totals[_OTHER] <= _MOST_OTHER * present

    def shares(self) -> Floats:
        """A row for each class before. What the cells leave of the totals fills in the rest."""
        table, totals = np.zeros((len(self.rests), len(self.totals))), np.array(self.totals)
        for before, kind, count in self.cells:
            table[before, kind] = count
        left = (totals - table.sum(axis=0)).clip(min=0) + 1e-3 * totals
        left[_OTHER] += 1e-9
        table += np.outer(np.add(self.rests, 1e-9), left / left.sum())
        if self.is_closed:
            table[:, _OTHER] = 0
        return np.asarray(table / table.sum(axis=1, keepdims=True))


def leading_category(categories: Sequence[Category]) -> Category | None:
    """The first whose known values cover it. It can stand in for labels."""
    return next((c for c in categories if c.slot.values and c.is_closed), None)


def _by_field(categories: Sequence[Category]) -> dict[str, list[int]]:
    runs = groupby(range(len(categories)), lambda index: categories[index].slot.field)
    return {field: list(indices) for field, indices in runs}


def known_values(categories: Sequence[Category]) -> dict[str, Schema]:
    """For the fields that hardly have others."""
    found = {}
    for field, indices in _by_field(categories).items():
        slots = [categories[index] for index in indices]
        slot, totals = slots[0].slot, np.sum([category.totals for category in slots], axis=0)
        if slot.values and slots[0].is_closed:
            choice = {"enum": [json.loads(v) for i, v in enumerate(slot.values) if totals[i]]}
            found[field] = choice if slot.place is None else {"items": choice}
    return found


def draw(
    categories: Sequence[Category], label: int, count: int, rng: np.random.Generator
) -> list[Classes]:
    """Each record's class in every slot. Like ones come together."""
    before, columns = np.full(count, label), []
    for shares in (category.shares() for category in categories):
        passed = rng.random((count, 1)) >= shares.cumsum(axis=1)[before, :-1]
        columns.append((before := passed.sum(axis=1)).tolist())
    return sorted(zip(*columns, strict=True))


def field_constraints(categories: Sequence[Category], classes: Classes) -> FieldConstraints:
    """What one drawn record's fields must be. A field that is not named is left to the model."""
    found: dict[str, Schema | None] = {}
    for field, indices in _by_field(categories).items():
        slot, kinds = categories[indices[0]].slot, [classes[index] for index in indices]
        kind = kinds[0] - slot.classes
        if kind == _OTHER or (kind == _ENDED and slot.place is None):
            continue
        if kind == _ABSENT:
            found[field] = None
        elif slot.edges:
            low, high = slot.edges[kinds[0] : kinds[0] + 2]
            found[field] = {"type": "number", "minimum": low, "exclusiveMaximum": high}
        else:
            values = [
                json.loads(slot.values[n]) for n in dict.fromkeys(kinds) if n < len(slot.values)
            ]
            found[field] = {"const": values[0] if slot.place is None else values}
    return found
