"""Steers a record away from earlier ones. It reads only released tokens, so it is free."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from hotpate.teachers.backends.reductions import Floats
from hotpate.teachers.prompts.tokens import Tokens

_FIRST_WORD = 0.25  # first words repeat by nature, so each use counts for this much
# Older uses fade. Otherwise a long run would use up the data's openings, and go on with odd ones.
_FADING = 1 - 1 / 16


@dataclass(slots=True)
class Opening:
    """A node in the tree of a label's records: a prefix, and what has followed it."""

    weight: float = 1.0  # how much one use of a following token counts
    uses: dict[int, float] = field(default_factory=dict)
    children: dict[int, "Opening"] = field(default_factory=dict)

    def then(self, token: int) -> "Opening":
        """Count a use of `token` after this prefix, and return the longer prefix's node."""
        self.uses = {earlier: _FADING * count for earlier, count in self.uses.items()}
        self.uses[token] = self.uses.get(token, 0) + self.weight
        return self.children.setdefault(token, Opening())


class Novelty:
    """Penalises openings that were already used, since teachers tend to repeat one record.

    A token that has recently followed the same opening n times loses `penalty` · log₂(1 + n).
    """

    def __init__(self, penalty: float) -> None:
        self._penalty = penalty
        self._roots: dict[str | None, Opening] = defaultdict(lambda: Opening(_FIRST_WORD))
        self._texts: set[tuple[str | None, str]] = set()

    def root(self, label: str | None) -> Opening:
        return self._roots[label]

    def recall(self, label: str | None, text: str, tokens: Tokens) -> None:
        """Add a record that was released earlier, so that new records differ from it."""
        self._texts.add((label, text))
        opening = self.root(label)
        for token in tokens:
            opening = opening.then(token)

    def is_repeat(self, label: str | None, text: str) -> bool:
        """Notes a finished record, and says whether it has come before."""
        count = len(self._texts)
        self._texts.add((label, text))
        return bool(self._penalty) and len(self._texts) == count

    def penalised(self, opening: Opening, scores: Floats) -> Floats:
        if not opening.uses:
            return scores
        scores, uses = np.copy(scores), np.array([*opening.uses.values()])
        scores[list(opening.uses)] -= self._penalty * np.log2(1 + uses)
        return scores

    def heaviest(self, opening: Opening) -> float:
        """The largest penalty on a token after `opening`."""
        return self._penalty * math.log2(1 + max(opening.uses.values(), default=0))
