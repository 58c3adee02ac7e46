"""What is kept in case it is needed again."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, Protocol, TypeVar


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
