"""Attacks on `blend`, by one teacher whose scores are as far from the public ones as any can be.

The scores pass through the local engine's clipping code, so the audit tests that too.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from hotpate.config.settings import Settings
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.protocol import Step
from hotpate.mechanisms.registry import parameters_of
from hotpate.teachers.backends.local import votes
from hotpate.teachers.backends.reductions import ClippedSum, ScoreSum
from hotpate.tools.audit.experiment import Attack, Pair
from hotpate.tools.audit.faults import PRICED_AS_SOLO
from hotpate.tools.meter import Meter

SCORE_TRIALS = 100_000
_FOR, _AGAINST = [100.0, 0.0], [0.0, 100.0]  # a teacher's logits for the target and its rival
_WEIGHT = 1000.0  # takes every score far past the clip


def attack_scores(settings: Settings, fault: str | None, noise: Noise) -> Attack:
    """Spends the whole budget on one draw between a target token and its rival."""
    cap, options = settings.budget().cap, replace(settings.aggregation, max_attempts=1)
    priced = replace(options, layout="solo") if fault == PRICED_AS_SOLO else options
    mechanism = priced.calibrate(1, cap, classes=2)

    def trial(result: ScoreSum, step: Step) -> int:
        return int(mechanism.open(Meter(cap), noise).release(result, step).token == 0)

    def summed(teachers: list[list[float]], step: Step) -> ScoreSum:
        asked = mechanism.open(Meter(cap), noise).request(step)
        assert isinstance(asked, ClippedSum)
        logits, baseline = torch.tensor(teachers).view(-1, 2), torch.tensor(asked.baseline)
        return ScoreSum(votes.clipped_sum(logits, asked, baseline).numpy(), asked.clip)

    neighbours = ([_AGAINST] if options.layout == "pooled" else [], [_FOR])
    pairs: list[Pair] = []
    for chance in (0.5, 0.1):
        step = Step(log_public=np.log([chance, 1 - chance]), guidance=_WEIGHT)
        without, with_one = (partial(trial, summed(side, step), step) for side in neighbours)
        pairs.append((without, with_one))
    return Attack(pairs, SCORE_TRIALS, parameters_of(mechanism))
