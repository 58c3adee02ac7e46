"""A prior over which token wins a vote. It reads only public values, so it is free."""

import math
from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from hotpate.teachers.backends.reductions import Floats
from hotpate.teachers.prompts.tokens import Tokens

_UNEXPECTED = math.log(0.03)  # a chosen token with less public probability came from teachers
_TEACHER_TOKEN_ODDS = 0.5  # the odds of all such tokens together, against the public vote


class Prior:
    """The public prompt's scores, with a boost for tokens that the teachers chose before.

    A token that a label's teachers chose although the public prompt found it unlikely tends to
    recur.
    """

    def __init__(self) -> None:
        self._teacher_tokens: dict[str | None, Counter[int]] = defaultdict(Counter)

    def note(self, label: str | None, token: int, log_public: Floats) -> None:
        if log_public[token] < _UNEXPECTED:
            self._teacher_tokens[label][token] += 1

    def scores(
        self,
        label: str | None,
        prefix: Tokens,
        log_public: Floats,
        gumbel: Floats,
        is_kept: NDArray[np.bool_],
    ) -> NDArray[np.float64]:
        """Each token's log odds of winning. The top is always the public prompt's own vote.

        `is_kept` marks the tokens that pass the public prompt's min-p. Teachers may vote for
        another, but seldom because of its Gumbel value alone, so it gets only half of that.
        """
        counted_gumbel = np.where(is_kept, gumbel, gumbel / 2)
        scores: NDArray[np.float64] = np.add(log_public, counted_gumbel, dtype=np.float64)
        vote = int(np.where(is_kept, scores, -np.inf).argmax())
        top = scores[vote]
        written = set(prefix)
        seen_before = {
            token: count
            for token, count in self._teacher_tokens[label].items()
            if token not in written and scores[token] > -np.inf
        }
        tokens, counts = list(seen_before), np.array(list(seen_before.values()))
        expected = top + np.log(_TEACHER_TOKEN_ODDS * counts / counts.sum())
        scores[tokens] = np.maximum(scores[tokens], expected)
        scores.clip(max=np.nextafter(top, -np.inf), out=scores)
        scores[vote] = top
        return scores
