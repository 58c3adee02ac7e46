"""Finds the values that many units share, such as a table's categories, with no list to pick from.

Cost: picture a count for every start of every string of bytes. A unit adds a weight to the starts
of its values_held values, and the squares of its weights sum to 1. N(0, σ²) on every count is then
1/(2σ²)-zCDP. The search goes on only from starts whose noisy count stands out. It reads each count
once, so the noise can be drawn as it goes, and it covers the bytes that no unit has.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from hotpate.accounting.cost import gaussian_cost
from hotpate.accounting.ledger import Account
from hotpate.mechanisms.noise import Noise

LONGEST = 48  # bytes
_MOST_OF_A_FIELD = 4  # values that one unit puts forward
_END = b"\0"
# A start that no unit has goes on to 0.12 others on average, so such trails die out.
_STANDS_OUT, _LEAST_WEIGHT = 3.3, 1.0

Held = Mapping[str, Sequence[bytes]]  # one unit's values by field; none holds a zero byte


def weighted_values(unit: Held) -> dict[tuple[str, bytes], float]:
    """The weight that each adds to every one of its starts. Fields get equal parts."""
    short = {
        name: [value + _END for value in dict.fromkeys(values_held) if len(value) <= LONGEST]
        for name, values_held in unit.items()
    }
    fields = {
        name: values_held[:_MOST_OF_A_FIELD] for name, values_held in short.items() if values_held
    }
    weights: dict[tuple[str, bytes], float] = {}
    for name, values_held in fields.items():
        starts = [value[: n + 1] for value in values_held for n in range(len(value))]
        squares = sum(starts.count(start) for start in starts)  # values may begin alike
        weight = (1 - 1e-6) / math.sqrt(squares * len(fields))
        weights |= {(name, value): weight for value in values_held}
    return weights


def common_values(
    units: Iterable[Held], fields: Sequence[str], sigma: float, account: Account, noise: Noise
) -> dict[str, list[bytes]]:
    """For each field, the commonest first."""
    totals: dict[str, dict[bytes, float]] = {name: defaultdict(float) for name in fields}
    for unit in units:
        for (name, value), weight in weighted_values(unit).items():
            totals[name][value] += weight
    account.charge(gaussian_cost(sigma, 1))
    return {name: _search(values_held, sigma, noise) for name, values_held in totals.items()}


def _search(totals: Mapping[bytes, float], sigma: float, noise: Noise) -> list[bytes]:
    found, waiting = {}, [(b"", list(totals))]
    while waiting:
        start, values = waiting.pop()
        counts, branches = np.zeros(256), defaultdict(list)
        for value in values:
            counts[value[len(start)]] += totals[value]
            branches[value[len(start)]].append(value)
        noisy = noise.add_gaussian(counts, sigma)
        for byte in np.flatnonzero(noisy > max(_STANDS_OUT * sigma, _LEAST_WEIGHT)).tolist():
            if byte == _END[0]:
                found[start] = noisy[byte] * math.sqrt(len(start) + 1)
            elif len(start) < LONGEST:
                waiting.append((start + bytes([byte]), branches[byte]))
    return sorted(found, key=lambda value: -found[value])
