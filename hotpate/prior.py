"""What to expect of a vote. It reads the public prompt and released tokens, and so is free."""

import math
from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from .teachers.backends.base import Floats, Tokens

_UNEXPECTED = math.log(0.03)  # the public prompt's probability of a token that had to be taught
_TAUGHT_ODDS = 0.5  # of all such tokens together, against the public vote


class Prior:
    """A label's teachers tend to come back to the words that they have taught before."""

    def __init__(self) -> None:
        self._taught: dict[str | None, Counter[int]] = defaultdict(Counter)

    def note(self, label: str | None, token: int, log_public: Floats) -> None:
        if log_public[token] < _UNEXPECTED:
            self._taught[label][token] += 1

    def scores(
        self,
        label: str | None,
        prefix: Tokens,
        log_public: Floats,
        gumbel: Floats,
        is_plausible: NDArray[np.bool_],
    ) -> NDArray[np.float64]:
        """Each token's log odds of winning. The top is always the public prompt's own vote.

        The teachers may vote for a token that the public prompt passes over, but seldom for its
        luck alone, so such a token gets only half of its `gumbel`.
        """
        luck = np.where(is_plausible, gumbel, gumbel / 2)
        scores: NDArray[np.float64] = np.add(log_public, luck, dtype=np.float64)
        vote = int(np.where(is_plausible, scores, -np.inf).argmax())
        top = scores[vote]
        taught = {
            token: count
            for token, count in self._taught[label].items()
            if token not in prefix and scores[token] > -np.inf
        }
        tokens, counts = list(taught), np.array(list(taught.values()))
        expected = top + np.log(_TAUGHT_ODDS * counts / counts.sum())
        scores[tokens] = np.maximum(scores[tokens], expected)
        scores.clip(max=np.nextafter(top, -np.inf), out=scores)
        scores[vote] = top
        return scores
