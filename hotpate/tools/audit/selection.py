"""An attack on selection, by one more unit. Its vector is far too long, to test the norm bound too.

The attacker supplies the candidates. It sees every round's noisy totals, which the cost must cover.
"""

import math
from dataclasses import asdict
from functools import partial

import numpy as np

from hotpate.accounting.cost import Cost
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.selection import Selection, VoteCounts, count_votes
from hotpate.tools.audit.experiment import Attack, Pair
from hotpate.tools.meter import Meter

_TRIALS, _ROUNDS = 20_000, 2
_CANDIDATES, _CHOICES = 8, (1, 4)
_LENGTH = 100.0


def attack_selection(cap: Cost, noise: Noise) -> Attack:
    """Selection gets the whole budget here, although a run gives it only a share."""
    selection, candidates = Selection.within(cap.rho, _ROUNDS), np.eye(_CANDIDATES)

    def trial(votes: VoteCounts) -> int:
        """How far the target's candidates stand out, in halves of a standard deviation."""
        meter, chosen = Meter(cap), votes.choices
        rounds = (selection.release([votes], meter, noise)[0] for _ in range(_ROUNDS))
        total = sum(totals[:chosen].sum() for totals in rounds)
        return round(2 * float(total) / (selection.sigma * math.sqrt(chosen * _ROUNDS)))

    def pair(choices: int) -> Pair:
        target = _LENGTH * candidates[:choices].sum(axis=0, keepdims=True)
        without, present = (count_votes(side, candidates, choices) for side in ([], [target]))
        return partial(trial, without), partial(trial, present)

    return Attack(list(map(pair, _CHOICES)), _TRIALS, asdict(selection))
