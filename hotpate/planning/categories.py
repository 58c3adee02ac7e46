"""Models the categorical fields of JSON records from noisy counts, and samples their values.

A *slot* is one field, or one position in a list field. A *class* is the index of a slot's value or
numeric range. The slots form a Markov chain: each slot's class depends on the previous slot's
class, and the first slot's on the label.
"""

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

# Every slot's last three classes: any other value, a list too short to reach this position, and a
# missing field.
_OTHER, _ENDED, _ABSENT = -3, -2, -1
_CELL_STANDS_OUT, _TOTAL_STANDS_OUT = 3, 2  # standard deviations
_MOST_OTHER = 0.2  # the largest share of other values at which a slot still counts as closed

Classes = tuple[int, ...]  # one record's class in each slot


@dataclass(frozen=True)
class Slot:
    """A field, or one position in a list field, with its known `values` or its bin `edges`."""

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
    cells: list[tuple[int, int, int]]  # (previous slot's class or the label, this class, count)
    rests: list[int]  # for each previous class, how many of its units are in none of `cells`

    @classmethod
    def of(cls, slot: Slot, table: NDArray[np.int64], sigma: float) -> Self:
        totals = table[-1] * (table[-1] > _TOTAL_STANDS_OUT * sigma)
        # Values too rare to keep can add up to many units. Count those as _OTHER, or the few values
        # that are kept would be sampled too often.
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
        """The probability of each class (columns), given the previous class (rows).

        A row's units outside `cells` are spread in proportion to the part of `totals` that `cells`
        does not account for.
        """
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
    """The first category whose known values cover most records. It can stand in for labels."""
    return next((c for c in categories if c.slot.values and c.is_closed), None)


def _by_field(categories: Sequence[Category]) -> dict[str, list[int]]:
    runs = groupby(range(len(categories)), lambda index: categories[index].slot.field)
    return {field: list(indices) for field, indices in runs}


def known_values(categories: Sequence[Category]) -> dict[str, Schema]:
    """An `enum` schema for each field whose known values cover most records."""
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
    """Samples every slot's class for `count` records, sorted so that similar ones are adjacent."""
    before, columns = np.full(count, label), []
    for shares in (category.shares() for category in categories):
        passed = rng.random((count, 1)) >= shares.cumsum(axis=1)[before, :-1]
        columns.append((before := passed.sum(axis=1)).tolist())
    return sorted(zip(*columns, strict=True))


def field_constraints(categories: Sequence[Category], classes: Classes) -> FieldConstraints:
    """The constraints that sampled `classes` put on a record. The model fills in other fields."""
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
