"""What a backend can compute over a cohort's logits, and the private results.

A reduction runs where the logits are, so no teachers × vocabulary array leaves a process or a
device. Each bounds what one teacher can do to its result, and a mechanism's cost depends on that.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Votes = NDArray[np.int64]

NO_VOTE = -1


@dataclass(frozen=True, repr=False)
class Vote:
    """A request for each teacher's vote, argmax(scale · logits + bias). It gives a `Histogram`.

    A teacher whose logits hold NaN or infinity casts one vote or none.

    Attributes:
        scale: multiplies the logits.
        bias: a public score for every token, which includes any shared Gumbel noise. −inf bars a
            token.
        min_p: a teacher skips any token that its logits make less than `min_p` times as likely as
            its likeliest token that is not barred.
        secret: if given, each teacher draws from the softmax of the scores with this generator,
            independently of the others.
    """

    scale: float
    bias: Floats
    min_p: float = 0.0
    secret: np.random.Generator | None = None


@dataclass(frozen=True, repr=False)
class Histogram:
    """The teachers' votes. It is private.

    Attributes:
        counts: the number of votes for every token of the vocabulary.
        votes: each teacher's token, or -1 for no vote, in the same order at every attempt. It is
            None where only the counts are known.
    """

    counts: NDArray[np.int64]
    votes: Votes | None = None

    @classmethod
    def of(cls, votes: Votes, size: int) -> Self:
        """Return the histogram of `votes`, one for each teacher, over `size` tokens."""
        return cls(np.bincount(votes[votes != NO_VOTE], minlength=size), votes)


@dataclass(frozen=True, repr=False)
class ClippedSum:
    """A request for the sum of the teachers' clipped scores. It gives a `ScoreSum`.

    A teacher's scores are weight · (log softmax(scale · logits) − baseline). NaN counts as 0.

    Attributes:
        scale: multiplies the logits.
        baseline: a public value for every token, such as the public prompt's log-probabilities.
        weight: multiplies the difference from the baseline.
        clip: each of a teacher's scores is cut to ±`clip` before it is added.
    """

    scale: float
    baseline: Floats
    weight: float
    clip: float


@dataclass(frozen=True, repr=False)
class ScoreSum:
    """The sum that a `ClippedSum` asked for. It is private.

    Attributes:
        total: the sum over the teachers, for every token of the vocabulary.
        clip: the most that one teacher added to or took from any entry.
    """

    total: NDArray[np.float64]
    clip: float


Reduction = Vote | ClippedSum
Reduced = Histogram | ScoreSum


def max_logit_gap(min_p: float) -> float:
    """Min-p in logits: how far below the top a token may lie, and still get the vote."""
    return -math.log(min_p) if min_p else math.inf


def passes_min_p(logits: Floats, bias: Floats, max_gap: float) -> NDArray[np.bool_]:
    """Whether each token is within `max_gap` of the likeliest in its row that `bias` allows."""
    allowed = np.where(bias > -np.inf, logits, -np.inf)
    return np.asarray(logits >= allowed.max(axis=-1, keepdims=True, initial=-np.inf) - max_gap)


def log_softmax(logits: Floats, scale: float) -> Floats:
    scores = scale * logits
    scores -= scores.max(axis=-1, keepdims=True)
    result: Floats = scores - np.log(np.exp(scores).sum(axis=-1, keepdims=True))
    return result
