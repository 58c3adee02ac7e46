"""Finds the public anchors that most of a group's units are nearest to.

What all of a group's texts have in common would draw them to a few anchors, so their noisy mean is
taken out first.

Cost: a unit's vector has length 1 at most and lies in one group's sum, so N(0, σ²) on every entry
of the sums is 1/(2σ²)-zCDP. Given them, a unit's nearest anchor depends on that unit alone, so the
units at all groups' anchors are one noisy count (counting.py).
"""

from collections.abc import Sequence

import numpy as np

from hotpate.accounting.cost import gaussian_cost
from hotpate.accounting.ledger import Account
from hotpate.mechanisms.counting import noisy_rows
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.vectors import directions, nearest
from hotpate.teachers.backends.reductions import Floats


def noisy_means(
    groups: Sequence[Floats], sizes: Sequence[float], sigma: float, account: Account, noise: Noise
) -> list[Floats]:
    """`groups` hold the units' vectors, and `sizes` are public stand-ins for their numbers."""
    account.charge(gaussian_cost(sigma, 1))
    totals = (noise.add_gaussian(directions(vectors).sum(axis=0), sigma) for vectors in groups)
    return [total / max(1, size) for total, size in zip(totals, sizes, strict=True)]


def nearest_anchors(vectors: Floats, mean: Floats, anchors: Floats) -> list[int]:
    """Each unit's. That is private, as a label is."""
    return [int(anchor) for anchor in nearest(directions(vectors) - mean, anchors)]


def units_at_anchors(places: Sequence[int], anchors: int) -> list[int]:
    """The exact count at each anchor, from each unit's. It is private."""
    return list(np.bincount(np.array(places, int), minlength=anchors).tolist())


def ranked_anchors(
    groups: Sequence[Sequence[int]], anchors: int, sigma: float, account: Account, noise: Noise
) -> list[list[int]]:
    """For each group, all the anchors by noisy count, largest first. `groups` hold each unit's."""
    exact = [units_at_anchors(group, anchors) for group in groups]
    counts = np.array(noisy_rows(exact, sigma, account, noise))
    return list(np.argsort(-counts, axis=1, kind="stable").tolist())
