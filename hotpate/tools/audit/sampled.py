"""An attack on sampled teachers, by one more unit that votes for the target.

A trial spends the whole budget on blocks of one attempt each. Its score is how often the target
came out. In one pair of inputs there is no other unit, and the target comes out about half the
time: a sample that is reused then shows. In the other pair the unit's text has many copies, which
nearly pass the threshold if they are sampled together.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from hotpate.accounting.cost import Cost
from hotpate.config.settings import Settings
from hotpate.dropin.sampled import widest_blocks
from hotpate.mechanisms.blocks import TeacherSampling
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.protocol import Mechanism, Step
from hotpate.mechanisms.registry import parameters_of
from hotpate.teachers.backends.reductions import Histogram
from hotpate.tools.audit.experiment import Attack, Pair
from hotpate.tools.audit.faults import RELEASED_SIZE, REUSED_SAMPLE
from hotpate.tools.audit.votes import TARGET, calibrated
from hotpate.tools.meter import Meter

_TRIALS, _RATE, _BLOCKS = 10_000, 0.05, 40
_MANY_CLASSES = 256  # enough that noise alone seldom elects the target
_TEXT = "the target's text"


def attack_sampled_teachers(settings: Settings, fault: str | None, noise: Noise) -> Attack:
    budget = settings.budget()
    sampling = widest_blocks(TeacherSampling, budget.cap.rho, _RATE, _BLOCKS, (budget.order,))
    usual = calibrated(settings, fault, teachers=1, attempts=1, cap=Cost(sampling.block_rho))

    def trial(mechanism: Mechanism, classes: int, units: Sequence[str]) -> int:
        meter, score, sample = Meter(budget.cap), 0, None
        for _ in range(sampling.blocks):
            drawn, account = sampling.draw(units, meter, noise)
            if sample is None or fault != REUSED_SAMPLE:
                sample = drawn
            votes = Histogram.of(np.full(len(sample), TARGET), classes)
            score += mechanism.open(account, noise).release(votes, Step()).token == TARGET
            if fault == RELEASED_SIZE:  # the attacker then goes by the size first
                score += (sampling.blocks + 1) * len(sample)
        return score

    def pair(mechanism: Mechanism, classes: int, copies: int) -> Pair:
        attacked = partial(trial, mechanism, classes)
        return partial(attacked, [_TEXT] * copies), partial(attacked, [_TEXT] * (copies + 1))

    low = replace(usual, threshold=0.5) if "threshold" in vars(usual) else usual
    high = replace(usual, teachers=math.ceil(8 * usual.noise_scale) or 1)
    copies = max(1, round(high.passing_count(_MANY_CLASSES) - high.noise_scale))
    pairs = [pair(low, 1, 0), pair(high, _MANY_CLASSES, copies)]
    return Attack(pairs, _TRIALS, parameters_of(high) | {"sampling": asdict(sampling)})
