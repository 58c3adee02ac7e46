"""Shares out a cohort's steps. It goes by the lengths of released records, which are public."""

from collections.abc import Sequence

_ENOUGH_TO_JUDGE = 2  # records
_MARGIN = 1.15
# Most tokens are clear at the first look, so the unclear ones may take several times their share.
_SHARES_FOR_AN_UNCLEAR_TOKEN = 4


class Pace:
    """A plan reserves full-length records. Once a label's prove shorter, the rest is to spare.

    `under_way` holds the lengths of a cohort's unfinished records, and `waiting` counts those that
    it has yet to start.
    """

    def __init__(self, max_tokens: int) -> None:
        self._max_tokens = max_tokens
        self._records = self._tokens = self._longest = 0

    def note(self, length: int) -> None:
        self._records += 1
        self._tokens += length
        self._longest = max(self._longest, length)

    @property
    def _typical(self) -> float:
        if self._records < _ENOUGH_TO_JUDGE:
            return self._max_tokens
        return min(self._max_tokens, _MARGIN * self._tokens / self._records)

    def reserved(self, under_way: Sequence[int]) -> float:
        """The end of the budget takes every record under way, so these get twice the longest."""
        room = min(self._max_tokens, 2 * max([self._typical, self._longest, *under_way]))
        return sum(room - length for length in under_way)

    def expected(self, under_way: Sequence[int], waiting: int) -> float:
        typical = self._typical
        return waiting * typical + sum(max(typical - length, typical / 4) for length in under_way)

    def spare(self, left: float, under_way: Sequence[int], waiting: int) -> float:
        """The steps that one token may take beyond its own, out of the `left` that are unspent."""
        expected = self.expected(under_way, waiting)
        free = left - self.reserved(under_way) - waiting * self._typical
        share = _SHARES_FOR_AN_UNCLEAR_TOKEN * (left - expected) / expected
        return max(0, min(free / len(under_way), share + 0.5))
