"""Steers a record away from those before it. It reads released tokens alone, and so is free."""

import math
from collections import defaultdict

import numpy as np

from .teachers.backends.base import Floats, Tokens

_FIRST_WORD = 0.25  # is common by nature, and counts for so much


class Novelty:
    """Teachers that agree well tend to write their likeliest record again and again.

    A token loses `penalty` for having followed the same opening once, and as much again at three,
    seven and fifteen times. A penalty in proportion would in the end make all tokens alike.
    """

    def __init__(self, penalty: float) -> None:
        self._penalty = penalty
        self._followers: dict[tuple[object, ...], dict[int, float]] = defaultdict(dict)
        self._texts: set[tuple[str | None, str]] = set()

    def note(self, label: str | None, prefix: Tokens, token: int) -> None:
        if self._penalty:
            followers = self._followers[label, *prefix]
            followers[token] = followers.get(token, 0) + (1 if prefix else _FIRST_WORD)

    def is_repeat(self, label: str | None, text: str) -> bool:
        """Notes a finished record, and says whether it has come before."""
        count = len(self._texts)
        self._texts.add((label, text))
        return bool(self._penalty) and len(self._texts) == count

    def penalised(self, label: str | None, prefix: Tokens, scores: Floats) -> Floats:
        if not (followers := self._followers.get((label, *prefix))):
            return scores
        scores = np.copy(scores)
        scores[list(followers)] -= self._penalty * np.log2(1 + np.array([*followers.values()]))
        return scores

    def heaviest(self, label: str | None, prefix: Tokens) -> float:
        """The largest penalty on a token after `prefix`."""
        followers = self._followers.get((label, *prefix), {})
        return self._penalty * math.log2(1 + max(followers.values(), default=0))
