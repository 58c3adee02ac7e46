"""What the generation loop asks of a backend."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Tokens = Sequence[int]
Floats = NDArray[np.floating]
Votes = NDArray[np.int64]

NO_VOTE = -1


class Ensemble(Protocol):
    """A cohort's prompts, each continued by the same public `prefix`.

    Results are in the order of the prompts. A teacher with no finite top score gives NO_VOTE.
    """

    def votes(self, prefix: Tokens, scale: float, bias: Floats) -> Votes:
        """Each teacher's argmax(scale · logits + bias)."""

    def independent_votes(
        self, prefix: Tokens, scale: float, bias: Floats, secret: np.random.Generator
    ) -> Votes:
        """One draw for each teacher from its own softmax(scale · logits + bias)."""

    def log_probabilities(self, prefix: Tokens, scale: float) -> Floats:
        """log softmax(scale · logits), as [teachers, vocabulary]."""


class Backend(Protocol):
    vocabulary_size: int
    context_length: int
    end_tokens: frozenset[int]

    def load(self, prompts: Sequence[Tokens], shared: Tokens, max_tokens: int) -> Ensemble:
        """Hold `prompts` for prefixes of up to `max_tokens`.

        Every prompt starts with the public tokens `shared` and is longer than they are.
        """


def common_start(first: Tokens, second: Tokens) -> int:
    """The number of leading tokens that two sequences share."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
