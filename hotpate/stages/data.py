"""A run's private units. Only stages are given them."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import repeat

import numpy as np

from hotpate.config.shape import ShapeOptions
from hotpate.planning.categories import leading_category
from hotpate.planning.plan import Part, Plan
from hotpate.teachers.backends.reductions import Floats
from hotpate.teachers.prompts.partition import Unit

Units = dict[str | None, list[Unit]]  # by label
UnitAnchors = list[list[int | None]]  # for each label, the anchor of each of its units `in_order`
Embed = Callable[[Sequence[str]], Floats]

_FEWEST_AT_ONCE, _MOST_AT_ONCE = 16, 4096
_PARTS = 100


def in_order(units: Sequence[Unit]) -> list[Unit]:
    """The same for a file that was sorted or saved again."""
    return sorted(units, key=lambda unit: (unit.identity, unit.texts))


@dataclass(repr=False)
class PrivateData:
    units: Units
    key: bytes  # of the hash that deals units to cohorts and teachers
    shape: ShapeOptions
    _vectors: dict[tuple[str, ...], Floats] = field(default_factory=dict)

    def by_group(self, plan: Plan, anchors: UnitAnchors | None = None) -> dict[Part, list[Unit]]:
        """A unit goes by its own label, category and anchor to one group at most."""

        @cache
        def part_of(label: str | None, kind: int | None, anchor: int | None) -> Part | None:
            return next((g.part for g in plan.groups if g.holds(label, kind, anchor)), None)

        category = leading_category(plan.categories) if plan.groups[0].classes else None
        members: dict[Part, list[Unit]] = {group.part: [] for group in plan.groups}
        for number, (label, units) in enumerate(self.units.items()):
            pairs = zip(in_order(units), anchors[number] if anchors else repeat(None), strict=False)
            for unit, anchor in pairs:
                kind = category.slot.class_of(json.loads(unit.texts[0])) if category else None
                if part := part_of(label, kind, anchor):
                    members[part].append(unit)
        return members

    def vectors(
        self, units: Sequence[Unit], embed: Embed, advance: Callable[[int], None]
    ) -> Iterator[Floats]:
        """Their embeddings, some rows at a time. `advance` is told how many. Each is made once."""
        size = min(_MOST_AT_ONCE, max(_FEWEST_AT_ONCE, len(units) // _PARTS))
        for first in range(0, len(units), size):
            some = [unit.texts for unit in units[first : first + size]]
            if new := [texts for texts in dict.fromkeys(some) if texts not in self._vectors]:
                found = embed([" ".join(map(self.shape.words_of, texts)) for texts in new])
                self._vectors.update(zip(new, found.astype(np.float16), strict=True))
            yield np.array([self._vectors[texts] for texts in some], dtype=np.float32)
            advance(len(some))
