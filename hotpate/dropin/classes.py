"""The classes of a task, as a number or as names. They are declared, and never read off votes."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hotpate.dropin.tensors import as_numpy, whole_numbers
from hotpate.errors import SettingsError
from hotpate.teachers.backends.reductions import NO_VOTE, Votes


def _keys(counts: Any) -> list[Any]:
    """The keys of a mapping or a series, or the columns of a table. An array has none."""
    if hasattr(counts, "keys"):
        return list(counts.keys())
    return list(getattr(counts, "column_names", getattr(counts, "columns", ())))


@dataclass(frozen=True)
class Classes:
    count: int
    names: tuple[str, ...] | None = None

    @classmethod
    def of(cls, given: int | Sequence[str]) -> Self:
        if isinstance(given, Integral) and int(given) > 0:
            return cls(int(given))
        is_ordered = isinstance(given, Iterable) and not isinstance(given, str | Set | Mapping)
        names = list(given) if is_ordered and isinstance(given, Iterable) else []
        if not names or not all(isinstance(name, str) for name in names):
            raise SettingsError(
                "`classes` must be the number of classes, or a list of their names as strings"
            )
        if len(set(names)) < len(names):
            raise SettingsError("`classes` has a name twice; give each once")
        return cls(len(names), tuple(map(str, names)))

    def label(self, position: int) -> int | str:
        return position if self.names is None else self.names[position]

    def votes(self, votes: Any) -> Votes:
        """Checks votes, and returns them as class positions: [teachers] or [teachers, queries]."""
        values = as_numpy(votes)
        if values.ndim not in (1, 2):
            raise ValueError("votes must be [teachers] or [teachers, queries]")
        if values.dtype.kind in "OUT":
            # Read again, since NumPy turns a -1 or a NaN among strings into a string.
            return self._positions(np.asarray(votes, dtype=object))
        if any(name.isdigit() and name != str(at) for at, name in enumerate(self.names or ())):
            raise ValueError(
                "a vote that is a number could be a name or a position in `classes`; "
                "give the votes as strings"
            )
        values = whole_numbers(values, "votes")
        if ((values < NO_VOTE) | (values >= self.count)).any():
            raise ValueError(
                f"a vote must be a class from 0 to {self.count - 1}, or -1 for no vote"
            )
        return values

    def _positions(self, votes: NDArray[Any]) -> Votes:
        known: dict[Any, int] = {self.label(at): at for at in range(self.count)}
        known |= {None: NO_VOTE, NO_VOTE: NO_VOTE}
        positions = np.empty(votes.shape, dtype=np.int64)
        for place, vote in np.ndenumerate(votes):
            is_missing = isinstance(vote, float) and math.isnan(vote)
            if not is_missing and vote not in known:
                raise ValueError(
                    f"a vote of teacher {place[0]} is not in `classes`; declare the names as "
                    "classes=[...], and give None for a vote outside them"
                )
            positions[place] = NO_VOTE if is_missing else known[vote]
        return positions

    def counts(self, counts: Any) -> NDArray[np.int64]:
        """Checks counts, and returns [classes] or [queries, classes], in the declared order."""
        keys = _keys(counts)
        if self.names is not None and any(isinstance(key, str) for key in keys):
            if not set(keys) <= set(self.names):
                raise ValueError("counts must have no name that is not in `classes`")
            columns = (as_numpy(counts[name] if name in keys else 0) for name in self.names)
            counts = np.stack(np.broadcast_arrays(*columns), axis=-1)
        values = whole_numbers(counts, "counts")
        if values.ndim not in (1, 2) or values.shape[-1] != self.count or (values < 0).any():
            raise ValueError(
                f"counts must be [{self.count}] or [queries, {self.count}], and not negative"
            )
        return values
