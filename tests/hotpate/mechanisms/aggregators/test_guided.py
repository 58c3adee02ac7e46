"""`guided` repeating an unclear vote."""

from functools import partial

import numpy as np
import pytest
from charges import Charges

from hotpate.accounting.errors import BudgetExhausted
from hotpate.mechanisms.aggregators.gaussian import GaussianSession
from hotpate.mechanisms.aggregators.guided import Guided
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.protocol import Step
from hotpate.teachers.backends.reductions import Histogram

SIGMA, CLASSES = 10, 200


def attempt(votes, spare, has_teachers=False):
    counts = np.bincount([7] * votes, minlength=CLASSES)
    step = Step(prior=np.zeros(CLASSES), spare_attempts=spare, has_teachers=has_teachers)
    return Histogram(counts), step


def opened(steps=10**6, noise=None):
    account = Charges()
    return Guided("solo", 80, SIGMA, steps).open(account, noise or Noise(0)).release, account


def assert_every_attempt_is_charged_first():
    charged = []

    class Spy(Noise):
        def add_gaussian(self, counts, sigma):
            charged.append((account.spent().rho, sigma))
            return super().add_gaussian(counts, sigma)

    release, account = opened(noise=Spy(0))
    attempts = sum(release(*attempt(15, spare=5)).attempts for _ in range(10))
    assert attempts == len(charged) > 30
    for number, (rho, sigma) in enumerate(charged, 1):
        assert (rho, sigma) == (pytest.approx(number / (2 * SIGMA**2)), SIGMA)


def test_every_attempt_is_charged_first():
    assert_every_attempt_is_charged_first()


def test_a_free_second_attempt_fails_that_check(monkeypatch):
    def careless(self, result, step):
        self._steps.charge()
        noisy_counts = partial(self.mechanism.add_noise, result.counts, self.noise)
        return self.mechanism.answer(noisy_counts, step, self.noise)

    monkeypatch.setattr(GaussianSession, "release", careless)
    with pytest.raises(AssertionError):
        assert_every_attempt_is_charged_first()


def test_a_clear_vote_takes_one_attempt_and_a_faint_one_is_made_out():
    release, _ = opened()
    assert {release(*attempt(80, spare=15)).attempts for _ in range(20)} == {1}
    once, often = (
        np.mean([release(*attempt(20, spare)).token == 7 for _ in range(100)]) for spare in (0, 15)
    )
    assert once < 0.3
    assert often > 0.9


def test_an_empty_cohort_still_rarely_shows_a_signal():
    release, _ = opened()
    assert np.mean([release(*attempt(0, spare=15)).heard for _ in range(200)]) < 0.06


def test_repeats_stop_at_the_last_step_and_still_answer():
    release, account = opened(steps=3)
    assert release(*attempt(0, spare=15)).attempts == 3
    assert account.spent().rho == pytest.approx(3 / (2 * SIGMA**2))
    with pytest.raises(BudgetExhausted):
        release(*attempt(80, spare=0))


def test_faint_evidence_overrules_the_public_vote_only_after_a_teacher_signal():
    release, _ = opened()
    doubted, trusted = (
        [release(*attempt(30, 0, has_teachers)) for _ in range(300)] for has_teachers in (0, 1)
    )
    assert sum(answer.token == 0 for answer in doubted) > 100
    assert sum(answer.token == 0 for answer in trusted) < 10
    assert sum(a.token == 7 for a in trusted) > sum(a.token == 7 for a in doubted) + 20
    assert np.mean([release(*attempt(0, 0, True)).heard for _ in range(300)]) < 0.06
