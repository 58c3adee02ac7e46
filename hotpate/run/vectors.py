"""The units' embeddings, which are private. Topics and each round of selection share them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from hotpate.config.shape import ShapeOptions
from hotpate.teachers.backends.reductions import Floats
from hotpate.teachers.prompts.partition import Unit

Embed = Callable[[Sequence[str]], Floats]

_FEWEST_AT_ONCE, _MOST_AT_ONCE = 16, 4096
_PARTS = 100


def words_of(unit: Unit, shape: ShapeOptions) -> str:
    return " ".join(map(shape.words_of, unit.texts))


@dataclass(repr=False)
class UnitVectors:
    embed: Embed
    shape: ShapeOptions
    _known: dict[tuple[str, ...], Floats] = field(default_factory=dict)

    def parts(self, units: Sequence[Unit], advance: Callable[[int], None]) -> Iterator[Floats]:
        """Some rows at a time. `advance` hears how many."""
        size = min(_MOST_AT_ONCE, max(_FEWEST_AT_ONCE, len(units) // _PARTS))
        for first in range(0, len(units), size):
            some = units[first : first + size]
            if new := {unit.texts: unit for unit in some if unit.texts not in self._known}:
                vectors = self.embed([words_of(unit, self.shape) for unit in new.values()])
                self._known.update(zip(new, vectors.astype(np.float16), strict=True))
            yield np.array([self._known[unit.texts] for unit in some], dtype=np.float32)
            advance(len(some))
