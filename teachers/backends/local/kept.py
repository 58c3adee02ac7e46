"""What is kept in case it is needed again."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, Protocol, TypeVar

from torch import Tensor

_PLACES_PER_RETURN = 16


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=Sized)


class Kept(Generic[T]):
    """Values within a limit on their bytes. The least recently used goes first."""

    def __init__(self) -> None:
        self.nbytes = self._limit = 0
        self._values: OrderedDict[Hashable, T] = OrderedDict()

    def get(self, key: Hashable) -> T | None:
        if key in self._values:
            self._values.move_to_end(key)
        return self._values.get(key)

    def put(self, key: Hashable, value: T) -> None:
        if self.get(key) is None and value.nbytes <= self._limit:
            self._values[key] = value
            self.nbytes += value.nbytes
            self.limit_to(self._limit)

    def limit_to(self, most_bytes: int) -> None:
        self._limit = max(0, most_bytes)
        while self.nbytes > self._limit:
            self.nbytes -= self._values.popitem(last=False)[1].nbytes


class KeptPrompts(Kept[Tensor]):
    """Prompts' keys and values, for a unit that comes back in a later sample.

    A standing cohort's prompts never come back, so none is kept until some have: each that does
    earns a place for several more.
    """

    def __init__(self) -> None:
        super().__init__()
        self.is_on = False  # only if a prompt's bits do not depend on what it was computed with
        self.returns = self._stored = 0
        self._seen: set[int] = set()

    def find(self, keys: Sequence[Hashable]) -> list[Tensor | None]:
        hashes = set(map(hash, keys))
        self.returns += len(hashes & self._seen)
        self._seen |= hashes
        return [self.get(key) if self.is_on else None for key in keys]

    def offer(self, key: Hashable, copy: Callable[[], Tensor]) -> None:
        if self.is_on and self._limit and self._stored < _PLACES_PER_RETURN * self.returns:
            self._stored += 1
            self.put(key, copy())
