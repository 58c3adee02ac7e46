"""What the generation loop asks of a backend."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Tokens = Sequence[int]
Prefix = tuple[int, ...]  # the public tokens of a record so far
Floats = NDArray[np.floating]
Votes = NDArray[np.int64]

NO_VOTE = -1


@dataclass(frozen=True, repr=False)
class Query:
    """A cohort's vote on the token after the public `prefix`.

    Each teacher votes argmax(scale · logits + bias) or, if `secret` is given, draws by itself from
    the softmax of those scores. It passes over any token that is less than `min_p` times as likely,
    by its own logits, as the likeliest whose bias is not −inf.
    """

    teachers: Any  # from Backend.load
    prefix: Tokens
    scale: float
    bias: Floats
    secret: np.random.Generator | None = None
    lane: Hashable = None  # names a record in the making, so that a backend can keep its state
    min_p: float = 0.0


class Capacity(NamedTuple):
    """What keeps a backend busy. These are public figures."""

    rows: int  # prompts in one call
    records: int = 64
    cohorts: int = 64


class ModelFacts(Protocol):
    vocabulary_size: int
    context_length: int
    end_tokens: frozenset[int]


class Backend(ModelFacts, Protocol):
    dtype: str | None  # None where the backend cannot know it
    # Known to round too finely, or too regularly, for teachers to affect each other.
    is_steady: bool
    capacity: Capacity

    def load(self, prompts: Sequence[Tokens], shared: Tokens, max_tokens: int) -> Any:
        """Hold `prompts` for prefixes of up to `max_tokens`.

        Every prompt starts with the public tokens `shared` and is longer than they are.
        """

    def votes(self, queries: Sequence[Query]) -> list[Votes]:
        """For each query, all its teachers' votes in the order of their prompts, or an error.

        A teacher with broken logits casts one vote or NO_VOTE.
        """

    def log_probabilities(
        self, queries: Sequence[tuple[Any, Tokens]], scale: float
    ) -> list[Floats]:
        """For each (teachers, prefix), log softmax(scale · logits) as [teachers, vocabulary]."""

    def close(self) -> None: ...


def common_start(first: Tokens, second: Tokens) -> int:
    """The number of leading tokens that two sequences share."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def reach(min_p: float) -> float:
    """How far below the top a logit may lie, and still get the vote."""
    return -math.log(min_p) if min_p else math.inf


def plausible(logits: Floats, bias: Floats, within: float) -> NDArray[np.bool_]:
    """Whether each token is `within` so much of the likeliest in its row that `bias` allows."""
    allowed = np.where(bias > -np.inf, logits, -np.inf)
    return np.asarray(logits >= allowed.max(axis=-1, keepdims=True, initial=-np.inf) - within)


def tempered(log_probabilities: Floats, scale: float) -> Floats:
    scores = scale * log_probabilities
    scores -= scores.max(axis=-1, keepdims=True)
    result: Floats = scores - np.log(np.exp(scores).sum(axis=-1, keepdims=True))
    return result
