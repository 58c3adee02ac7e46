"""Steers a record away from those before it. It reads released tokens alone, and so is free."""

from collections import defaultdict

import numpy as np

from .teachers.backends.base import Floats, Tokens


class Novelty:
    """Teachers that agree well tend to write their likeliest record again and again."""

    def __init__(self, penalty: float) -> None:
        self._penalty = penalty
        self._followers: dict[tuple[object, ...], set[int]] = defaultdict(set)

    def note(self, label: str | None, prefix: Tokens, token: int) -> None:
        if prefix and self._penalty:  # a first word is common by nature
            self._followers[label, *prefix].add(token)

    def penalised(self, label: str | None, prefix: Tokens, scores: Floats) -> Floats:
        """`scores`, less the penalty on each token that has followed `prefix` before."""
        if not (followers := self._followers.get((label, *prefix))):
            return scores
        scores = np.copy(scores)
        scores[list(followers)] -= self._penalty
        return scores
