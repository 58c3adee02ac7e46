"""How teachers vote. Either way a teacher's vote follows its own distribution."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .noise import Noise
from .teachers.backends.base import NO_VOTE, Ensemble, Floats, Tokens, Votes

# (ensemble, prefix, scale, bias, shared Gumbel vector, secret randomness) -> votes
Sampler = Callable[[Ensemble, Tokens, float, Floats, Floats, Noise], Votes]


def shared_gumbel(seed: int, cohort: int, attempt: int, size: int) -> NDArray[np.float64]:
    """The vector that all of a cohort's teachers, and the public prompt, share. It is public."""
    return np.random.default_rng([cohort, attempt, seed]).gumbel(size=size)


def coordinated(
    ensemble: Ensemble, prefix: Tokens, scale: float, bias: Floats, gumbel: Floats, noise: Noise
) -> Votes:
    return ensemble.votes(prefix, scale, bias + gumbel)


def independent(
    ensemble: Ensemble, prefix: Tokens, scale: float, bias: Floats, gumbel: Floats, noise: Noise
) -> Votes:
    # The draws must be secret: given a public seed, one more teacher would shift every later
    # teacher to another draw, and move many votes.
    return ensemble.independent_votes(prefix, scale, bias, noise.generator())


SAMPLERS: dict[str, Sampler] = {"coordinated": coordinated, "independent": independent}


def histogram(votes: Votes, size: int) -> NDArray[np.int64]:
    return np.bincount(votes[votes != NO_VOTE], minlength=size)
