"""The randomness in teachers' votes, which is shared (coordinated) or independent.

Either way, a vote follows the teacher's own distribution. It depends on that teacher's logits, on
public values, and on randomness that no other teacher can shift. So one unit changes one vote.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hotpate.mechanisms.noise import Noise
from hotpate.teachers.backends.reductions import Floats, Vote


def shared_gumbel(seed: int, cohort: int, attempt: int, size: int) -> NDArray[np.float64]:
    """The vector that all of a cohort's teachers, and the public prompt, share. It is public."""
    return np.random.default_rng([cohort, attempt, seed]).gumbel(size=size)


def with_randomness(vote: Vote, sampler: str, gumbel: Floats, noise: Noise) -> Vote:
    if sampler == "coordinated":
        return replace(vote, bias=vote.bias + gumbel)
    # Given a public seed, one more teacher would shift every later one to another draw.
    return replace(vote, secret=noise.generator())
