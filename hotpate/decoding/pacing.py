"""Spreads a cohort's budget of steps over its records, using only public record lengths.

A step is one charged attempt at a token.
"""

from collections.abc import Sequence
from typing import NamedTuple

_CAUTION = 0.5  # a label's mean length starts as if so many full-length records had been seen
_SPARE_FOR_A_TOKEN = 2  # spare steps that records under way need before another starts
_WORTH_WAITING_FOR = 0.1  # below this many spare steps a token, records do not wait to start
# Most votes are clear at the first attempt, so an unclear one may take several times its share.
_SHARES_FOR_AN_UNCLEAR_TOKEN = 4


class Backlog(NamedTuple):
    """The records that one cohort has still to write, and the steps that it has left."""

    left: float  # unspent steps
    under_way: Sequence[int]  # the lengths of its unfinished records
    waiting: int  # records that it has yet to start
    is_fully_funded: bool  # its plan covers every record at full length, so none may be lost

    def with_one_more(self) -> "Backlog":
        return self._replace(under_way=[*self.under_way, 0], waiting=self.waiting - 1)


class Pace:
    """Estimates how many steps are spare, from the lengths of the records finished so far.

    The plan pays for records of full length. The steps that shorter records leave over can repeat
    noisy votes.
    """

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
        """The steps to keep for unfinished records, which are lost if the budget runs out.

        Each record gets room for twice the longest length seen so far.
        """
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
        # A record's reserve is freed when it ends, so waiting leaves more steps to repeat votes.
        is_ample = self._free(then) >= _SPARE_FOR_A_TOKEN * self.expected(then._replace(waiting=0))
        is_scant = now.left < (1 + _WORTH_WAITING_FOR) * self.expected(now)
        return is_ample or not self._repeats_votes or (is_scant and self._records > 0)

    def spare(self, now: Backlog) -> float:
        """How many extra steps the next token may take."""
        expected = self.expected(now)
        share = _SHARES_FOR_AN_UNCLEAR_TOKEN * (now.left - expected) / expected
        return max(0, min(self._free(now) / len(now.under_way), share + 0.5))
