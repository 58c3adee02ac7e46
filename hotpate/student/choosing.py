"""Picks records by their noisy votes, while keeping topics and lengths in proportion."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from hotpate.teachers.backends.reductions import Floats

_LENGTH_SLACK = 1.2
_LEAST_CHOICES, _MOST_SHARE = 4, 1 / 8
_MEAN_TOTAL = 2  # in units of σ


def choices_for(voters: float, candidates: int, sigma: float) -> int:
    """How many candidates a unit votes for. More lift the totals over the noise, but blur them."""
    needed = (_MEAN_TOTAL * sigma * candidates / max(1, voters)) ** 2
    return max(1, round(min(max(_LEAST_CHOICES, needed), _MOST_SHARE * candidates)))


def best(
    totals: Floats,
    topics: Sequence[int],
    quotas: Mapping[int, int],
    bins: Sequence[int],
    bin_shares: Floats | None,
) -> list[int]:
    """The places of one label's chosen candidates. `topics` and `bins` hold each one's own.

    A quota that the candidates cannot fill is given up: first those of lengths, and then of topics.
    """
    wanted, order = sum(quotas.values()), np.argsort(-totals, kind="stable").tolist()
    chosen: dict[int, None] = {}
    in_topic, in_bin = Counter[int](), Counter[int]()
    for by_length, by_topic in ((bin_shares, True), (None, True), (None, False)):
        for place in order:
            if place in chosen or len(chosen) == wanted:
                continue
            if by_topic and in_topic[topics[place]] >= quotas[topics[place]]:
                continue
            length = bins[place]
            if by_length is None or in_bin[length] < math.ceil(
                _LENGTH_SLACK * wanted * by_length[length]
            ):
                chosen[place] = None
                in_topic[topics[place]] += 1
                in_bin[length] += 1
    return sorted(chosen)
