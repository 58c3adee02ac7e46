"""Shares out a cohort's steps. It goes by the lengths of finished records, which are public."""

from collections.abc import Sequence
from typing import NamedTuple

_CAUTION = 0.5  # a label's mean length starts as if so many full-length records had been seen
_SPARE_FOR_A_TOKEN = 2  # spare steps that records under way need before another starts
_WORTH_WAITING_FOR = 0.1  # with fewer spare steps a token, records start without waiting for looks
# Most tokens are clear at the first look, so the unclear ones may take several times their share.
_SHARES_FOR_AN_UNCLEAR_TOKEN = 4


class Backlog(NamedTuple):
    """What one cohort has still to write, and the steps that it has for that."""

    left: float  # unspent steps
    under_way: Sequence[int]  # the lengths of its unfinished records
    waiting: int  # records that it has yet to start
    is_fully_funded: bool  # its plan covers every record at full length, so none may be lost

    def with_one_more(self) -> "Backlog":
        return self._replace(under_way=[*self.under_way, 0], waiting=self.waiting - 1)


class Pace:
    """A plan pays for full-length records. Steps that shorter ones leave go to further looks."""

    def __init__(self, max_tokens: int, repeats_votes: bool) -> None:
        self._max_tokens, self._repeats_votes = max_tokens, repeats_votes
        self._records = self._tokens = self._longest = 0

    def note(self, length: int) -> None:
        self._records += 1
        self._tokens += length
        self._longest = max(self._longest, length)

    @property
    def typical(self) -> float:
        return (self._tokens + _CAUTION * self._max_tokens) / (self._records + _CAUTION)

    def share_done(self, length: int) -> float:
        return min(0.95, length / self.typical)

    def _reserved(self, under_way: Sequence[int]) -> float:
        """Unfinished records are lost if the budget ends, so each gets twice the longest seen."""
        room = min(self._max_tokens, 2 * max([self.typical, self._longest, *under_way]))
        return sum(room - length for length in under_way)

    def _free(self, now: Backlog) -> float:
        if now.is_fully_funded:
            records = len(now.under_way) + now.waiting
            return now.left - records * self._max_tokens + sum(now.under_way)
        return now.left - self._reserved(now.under_way) - now.waiting * self.typical

    def expected(self, now: Backlog) -> float:
        """The tokens still to come."""
        typical = self.typical
        return now.waiting * typical + sum(max(typical - n, typical / 4) for n in now.under_way)

    def has_room(self, now: Backlog) -> bool:
        """Whether one more record may start."""
        then = now.with_one_more()
        if not now.under_way or now.left < self._reserved(then.under_way):
            return not now.under_way
        # What a record reserves is free again when it ends, so waiting leaves more for looks.
        is_ample = self._free(then) >= _SPARE_FOR_A_TOKEN * self.expected(then._replace(waiting=0))
        is_scant = now.left < (1 + _WORTH_WAITING_FOR) * self.expected(now)
        return is_ample or not self._repeats_votes or (is_scant and self._records > 0)

    def spare(self, now: Backlog) -> float:
        """The steps that one token may take beyond its own."""
        expected = self.expected(now)
        share = _SHARES_FOR_AN_UNCLEAR_TOKEN * (now.left - expected) / expected
        return max(0, min(self._free(now) / len(now.under_way), share + 0.5))
