from dataclasses import asdict
from functools import partial

import numpy as np
import pytest
from scipy.stats import norm

import hotpate
from hotpate.accounting.budget import Budget, epsilon_of
from hotpate.accounting.cost import Cost
from hotpate.accounting.errors import BudgetExhausted
from hotpate.accounting.ledger import Ledger
from hotpate.mechanisms.aggregators.gnmax import GNMax
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.protocol import Sizing, Step
from hotpate.teachers.backends.reductions import Histogram
from hotpate.tools.meter import Meter

CLEAR, SPLIT = Histogram(np.array([0, 1000])), Histogram(np.array([0, 0]))


def opened(layout="solo", rho=100.0, ledger_rho=100.0, threshold=500, noise=None):
    ledger = Ledger.create(Budget(1e12, 1e-6, Cost(ledger_rho)))
    account = ledger.start_run(ledger.budget, "record").cohort_account(0)
    session = GNMax(layout, 1000, 8, 16, threshold, rho, None).open(account, noise or Noise(0))
    return partial(session.release, step=Step()), ledger


@pytest.mark.parametrize(("layout", "answer"), [("solo", 1 / 128), ("pooled", 2 / 128)])
def test_an_attempt_costs_the_test_and_an_answer_costs_more(layout, answer):
    release, ledger = opened(layout)
    assert (release(SPLIT).token, ledger.spent().rho) == (None, 1 / 512)
    assert (release(CLEAR).token, ledger.spent().rho) == (1, 2 / 512 + answer)


@pytest.mark.parametrize("limit", ["rho", "ledger_rho"])
def test_an_attempt_starts_only_if_its_answer_would_fit(limit):
    release, ledger = opened(**{limit: 5.5 / 512})
    release(SPLIT)
    with pytest.raises(BudgetExhausted):
        release(SPLIT)
    assert ledger.spent().rho == 1 / 512


@pytest.mark.parametrize("shrink", [1, 0.7])
def test_both_noises_have_the_scale_that_was_paid_for(shrink):
    class Scaled(Noise):
        def add_gaussian(self, counts, sigma):
            return super().add_gaussian(counts, shrink * sigma)

    session = GNMax("solo", 1000, 8, 16, 24, 100.0, None).open(Meter(Cost(100.0)), Scaled(0))
    tokens = [session.release(Histogram(np.array([0, 8])), Step()).token for _ in range(6000)]
    answered = [token for token in tokens if token is not None]
    # The top count is one σ₁ short of the threshold, and one σ₂ ahead of a token with no votes.
    assert (len(answered) / 6000 == pytest.approx(0.159, abs=0.02)) == (shrink == 1)
    assert (np.mean(answered) == pytest.approx(0.760, abs=0.04)) == (shrink == 1)


def gnmax(**options):
    return hotpate.Aggregator("gnmax", **{"epsilon": 4, "teachers": 250, "classes": 2, **options})


@pytest.mark.parametrize(("layout", "answer"), [("solo", 1 / 128), ("pooled", 2 / 128)])
def test_plain_gnmax_answers_every_query_and_pays_for_no_test(layout, answer):
    aggregator = gnmax(threshold=0, sigma=8, layout=layout)
    assert None not in aggregator.from_votes(np.full((250, 16), -1))
    receipt = aggregator.receipt
    assert receipt["spent"]["rho"] == 16 * answer
    assert GNMax(**receipt["mechanism"]).least_cost(attempts=16, yields=0).rho == 16 * answer


class Undercharging(GNMax):
    answer_cost = Cost(1 / 8**2 / 2)


class Quiet(Noise):
    def add_gaussian(self, counts, sigma):
        return super().add_gaussian(counts, sigma / 2**0.5)


@pytest.mark.parametrize(
    ("kind", "noise", "is_sound"),
    [(GNMax, Noise, True), (Undercharging, Noise, False), (GNMax, Quiet, False)],
)
def test_plain_gnmax_leaks_no_more_than_it_is_charged(kind, noise, is_sound):
    """Under ρ of Gaussian noise, one unit moves an outcome's normal quantile by √(2ρ) at most."""
    sizing = Sizing("pooled", 250, Cost(1e9), sigma=8, threshold=0)
    meter = Meter(sizing.cap)
    session = kind(**asdict(GNMax.calibrate(sizing))).open(meter, noise(0))
    # Four teachers are replaced, so that 2,000 answers can show the shift.
    shares = [
        np.mean([session.release(Histogram(np.array(counts)), Step()).token for _ in range(2000)])
        for counts in ([127, 123], [123, 127])
    ]
    allowed = 4 * (2 * meter.read_and_reset() / 4000) ** 0.5
    assert (np.diff(norm.ppf(shares))[0] < 1.2 * allowed) == is_sound


def test_the_users_own_noises_are_used_and_charged():
    aggregator = gnmax(threshold=189, test_sigma=64, sigma=2**10, insecure_noise_seed=0)
    aggregator([[125, 125]] * 1500)
    receipt = aggregator.receipt
    assert receipt["yields"] / 1500 == pytest.approx(norm.cdf(-1), abs=0.03)
    assert receipt["spent"]["rho"] == 1500 / (2 * 64**2) + receipt["yields"] / 2**20


@pytest.mark.parametrize("options", [{}, {"test_sigma": 40}, {"threshold": 0}], ids=str)
def test_max_attempts_sets_the_noise_at_which_every_answer_just_fits(options):
    aggregator = gnmax(teachers=5000, max_attempts=100, **options)
    assert aggregator([[0, 5000]] * 100) == [1] * 100
    receipt = aggregator.receipt
    assert receipt["spent"]["rho"] == pytest.approx(receipt["budget"]["rho"], rel=1e-4)


@pytest.mark.parametrize(
    ("options", "answers", "rho"),
    [
        ({"threshold": 2000, "test_sigma": 150}, 30, 60 / (2 * 150**2) + 30 / 40**2),
        ({"threshold": 2000, "layout": "solo"}, 60, 60 / (2 * 60**2) + 60 / (2 * 40**2)),
        ({"threshold": 0}, 60, 60 / 40**2),
    ],
)
def test_the_quoted_epsilon_is_just_enough(options, answers, rho):
    options = {**options, "sigma": 40, "delta": 1e-5, "teachers": 5000, "classes": 10}
    public = {name: options[name] for name in options.keys() - {"teachers", "classes"}}
    epsilon = hotpate.Aggregator.gnmax_epsilon(queries=60, answers=answers, **public)
    assert epsilon == pytest.approx(epsilon_of(rho, 1e-5), rel=1e-5)
    counts = [[500] * 10] * (60 - answers) + [[5000] + [0] * 9] * answers
    assert gnmax(epsilon=epsilon, **options)(counts)[-1] == 0
    with pytest.warns(UserWarning, match="after 59 of 60 queries; give `max_attempts`"):
        gnmax(epsilon=0.999 * epsilon, **options)(counts)


def test_the_quoted_epsilon_is_enough_on_a_ledger_that_sets_delta_aside(cli, tmp_path):
    cli("ledger", "init", tmp_path / "ledger.db", "--epsilon", 8)
    options = {"threshold": 0, "sigma": 10, "ledger": tmp_path / "ledger.db"}
    epsilon = hotpate.Aggregator.gnmax_epsilon(queries=20, **options)
    assert gnmax(epsilon=epsilon, **options)([[0, 250]] * 20) == [1] * 20


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [({"answers": 11}, "`answers` must"), ({"answers": 5, "threshold": 0}, "every query")],
)
def test_a_question_that_no_run_could_match_is_refused(mistake, cause):
    with pytest.raises(ValueError, match=cause):
        hotpate.Aggregator.gnmax_epsilon(queries=10, sigma=40, **mistake)


def test_threshold_needs_k_exact_votes_and_is_not_private():
    exact = hotpate.Aggregator("threshold", epsilon=np.inf, teachers=9, classes=3, threshold=5)
    assert exact([[4, 3, 2], [4, 5, 0]]) == [None, 1]
    assert exact.receipt["private"] is False
