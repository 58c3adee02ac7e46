"""An aggregator that asks for the teachers' clipped scores in place of their votes.

It keeps the calibration of own_aggregator.py, and samples from the mean of the scores. One unit
moves each token's total by at most sensitivity · clip.
"""

import math

from own_aggregator import NoisyTop, NoisyTopSession

from hotpate.mechanisms import Account, Answer, ClippedSum, Noise, ScoreSum, Session, Step


class MeanScores(NoisyTop):
    reduction = ClippedSum

    def open(self, account: Account, noise: Noise) -> Session:
        return MeanScoresSession(self, account, noise)


class MeanScoresSession(NoisyTopSession):
    def request(self, step: Step) -> ClippedSum:
        assert step.log_public is not None  # it is None only on arrays
        # This exponential mechanism costs (sensitivity · clip / teachers)² / 2,
        # which the clip keeps within `attempt_cost`.
        mechanism = self.mechanism
        most = mechanism.teachers / mechanism.sigma if mechanism.sigma else math.inf
        clip = min(10.0, most / math.sqrt(mechanism.sensitivity))
        return ClippedSum(1 / step.temperature, step.log_public, step.guidance, clip)

    def release(self, result: ScoreSum, step: Step) -> Answer:  # type: ignore[override]
        self.account.charge(self.mechanism.attempt_cost)
        assert step.log_public is not None
        assert step.mask is not None
        public = step.log_public + step.mask
        gumbel = self.noise.generator().gumbel(size=len(public))
        token = int((public + result.total / self.mechanism.teachers + gumbel).argmax())
        # A rough sign of teacher signal: the public prompt alone would seldom pick this token.
        return Answer(token, heard=bool(public[token] < math.log(0.01)))
