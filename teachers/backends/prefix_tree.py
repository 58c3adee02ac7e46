"""Where a cache keeps the records under way. Records that start alike share their columns."""

from collections.abc import Sequence

from .base import Prefix

_SPARE_DEPTH = 2  # few records share a longer opening
_MOST_SPARES = 8  # every column that is kept costs time in attention


def stems(prefixes: Sequence[Prefix]) -> set[Prefix]:
    """Every opening of `prefixes`, the empty one and they themselves included."""
    return {prefix[:end] for prefix in prefixes for end in range(len(prefix) + 1)}


class PrefixTree:
    """Gives each prefix a slot for its last token. It depends on public tokens alone."""

    def __init__(self) -> None:
        self.slots: dict[Prefix, int] = {}  # the most recently needed come last

    @property
    def used(self) -> int:
        return max(self.slots.values()) + 1

    def hold(self, prefixes: Sequence[Prefix], capacity: int) -> list[Prefix]:
        """Place the stems of `prefixes`, and return those that are new, parents first."""
        needed = stems(prefixes)
        room = min(_MOST_SPARES, capacity - len(needed))
        idle = [p for p in reversed(self.slots) if p not in needed and len(p) <= _SPARE_DEPTH]
        # A parent is needed whenever its child is, and comes after it, so none is orphaned.
        kept = {prefix: self.slots[prefix] for prefix in reversed(idle[:room])}
        ordered = sorted(needed, key=lambda prefix: (len(prefix), prefix))
        fresh = [prefix for prefix in ordered if prefix not in self.slots]
        taken = {*kept.values(), *(self.slots[p] for p in needed if p in self.slots)}
        free = (slot for slot in range(capacity) if slot not in taken)
        placed = self.slots | dict(zip(fresh, free, strict=False))
        self.slots = kept | {prefix: placed[prefix] for prefix in reversed(ordered)}
        return fresh

    def path(self, prefix: Prefix) -> list[int]:
        return [self.slots[prefix[:end]] for end in range(len(prefix) + 1)]
