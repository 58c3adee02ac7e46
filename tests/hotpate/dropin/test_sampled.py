"""The drop-in aggregator with `sampling_rate`."""

import json
import warnings
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import torch
from outside import NoisyTop
from scipy.special import logsumexp
from scipy.stats import binom, kstest

import hotpate
from hotpate.accounting.budget import Budget
from hotpate.accounting.ledger import Ledger, LedgerAccount
from hotpate.dropin.sampled import PooledSampling
from hotpate.mechanisms.blocks import TeacherSampling, block_price
from hotpate.mechanisms.noise import Noise

VOTES = np.repeat([0, 1], [300, 1700])
WAYS = {
    "counts": lambda aggregator: aggregator([300, 1700, 0]),
    "votes": lambda aggregator: aggregator.from_votes(VOTES),
    "teachers": lambda aggregator: aggregator.from_teachers(VOTES, lambda vote: vote),
}


def sampled(name="argmax", **options):
    usual = {"epsilon": 4, "teachers": 2000, "classes": 3, "sampling_rate": 0.05}
    seed = {} if "ledger" in options else {"insecure_noise_seed": 0}
    return hotpate.Aggregator(name, **usual | seed | options)


@pytest.fixture
def read_counts(monkeypatch):
    """The exact counts that get noise, in order."""
    seen, add = [], Noise.add_gaussian
    monkeypatch.setattr(
        Noise, "add_gaussian", lambda self, *given: seen.append(given[0]) or add(self, *given)
    )
    return seen


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"layout": "solo"}) for name in ("guided", "argmax", "weighted", "gnmax")),
        *((name, {}) for name in ("guided", "argmax", "weighted")),
        ("gnmax", {"threshold": 0}),
        ("gnmax", {"layout": "solo", "test_sigma": 8, "threshold": 40}),
    ],
)
def test_the_noise_is_the_least_with_which_all_queries_fit(name, options):
    aggregator = sampled(name, max_attempts=50, **options)
    assert aggregator([[0, 2000, 0]] * 50) == [1] * 50
    with pytest.raises(hotpate.BudgetExhausted):
        aggregator([0, 2000, 0])
    receipt = aggregator.receipt
    assert receipt == json.loads(json.dumps(receipt))
    assert 0.999 < receipt["spent"]["rho"] / receipt["budget"]["rho"] <= 1
    assert receipt["mechanism"]["teachers"] == 100
    assert {"rate": 0.05, "teachers": 2000, "blocks": 50}.items() <= receipt["sampling"].items()


@pytest.mark.parametrize(("layout", "moved"), [("solo", 1), ("pooled", 2)])
def test_a_given_sigma_is_the_noise_on_the_sample_and_sets_the_price(layout, moved):
    aggregator, budget = sampled(sigma=2, layout=layout), Budget.of(4, 1e-6)
    aggregator([0, 2000, 0])
    price, receipt = moved * block_price(0.05, 1 / 8, [budget.order]), aggregator.receipt
    assert (receipt["mechanism"]["sigma"], receipt["spent"]["rho"]) == (2, pytest.approx(price))
    assert receipt["sampling"]["blocks"] == budget.cap.rho // price
    assert sampled(sigma=2, layout=layout, max_attempts=7).receipt["sampling"]["blocks"] == 7


@pytest.mark.parametrize("way", WAYS)
def test_each_query_reads_a_fresh_poisson_sample(way, read_counts):
    aggregator = sampled()
    assert [WAYS[way](aggregator) for _ in range(200)] == [1] * 200
    counts, rng = np.array(read_counts), np.random.default_rng(0)
    # A sample of fixed size would fail on the totals, and a reused one on all three.
    for found, voters in ((counts[:, 0], 300), (counts[:, 1], 1700), (counts.sum(axis=1), 2000)):
        law = binom(voters, 0.05)
        uniform = law.cdf(found) - rng.random(200) * law.pmf(found)
        assert kstest(uniform, "uniform").pvalue > 1e-3


def test_the_queries_of_one_call_have_samples_of_their_own(read_counts):
    sampled().from_votes(np.tile(VOTES[:, None], 10))
    assert len({tuple(counts) for counts in read_counts}) > 5


def worst_share_of_the_pooled_price(kind):
    """Exact divergences of two noisy counts on a grid, when a sampled vote moves between them."""
    shares, grid = [], np.arange(-12, 24, 0.25)
    for rate, sigma, order in [(0.05, 1.5, 7), (0.05, 1.2, 7.2), (0.5, 3, 22), (0.01, 2, 3.9)]:
        plain, moved = (-((grid - shift / sigma) ** 2) / 2 for shift in (0, 1))
        plain, moved = plain - logsumexp(plain), moved - logsumexp(moved)
        absent = np.log1p(-rate) + np.add.outer(plain, plain)
        first = np.logaddexp(absent, np.log(rate) + np.add.outer(moved, plain))
        second = np.logaddexp(absent, np.log(rate) + np.add.outer(plain, moved))
        divergence = logsumexp(order * first + (1 - order) * second) / (order - 1)
        shares.append(divergence / order / kind(rate, sigma**-2, 1, (order,)).block_cost.rho)
    return max(shares)


def test_the_pooled_price_bounds_exact_divergences_and_half_of_it_does_not():
    def for_one_count(rate, rho, *rest):
        return TeacherSampling(rate, rho / 2, *rest)

    assert 0.9 < worst_share_of_the_pooled_price(PooledSampling) <= 1
    assert worst_share_of_the_pooled_price(for_one_count) > 1.5


def test_a_ledger_learns_of_sampling_first_and_is_charged_at_both_orders(tmp_path, monkeypatch):
    hotpate.create_ledger(path := tmp_path / "ledger.db", epsilon=1)
    noted, charge = [], LedgerAccount.charge

    def watched(self, *costs):
        noted.append(self.run.entry().is_subsampled)
        charge(self, *costs)

    monkeypatch.setattr(LedgerAccount, "charge", watched)
    aggregator = sampled(epsilon=0.5, layout="solo", sigma=4, max_attempts=2, ledger=path)
    aggregator([[0, 2000, 0]] * 2)
    with closing(Ledger.open(path)) as ledger:
        orders = sorted([ledger.budget.order, ledger.budget.portion(0.5, 1e-6).order])
        (run,) = ledger.runs()
    assert (noted, aggregator.receipt["sampling"]["orders"]) == ([True, True], orders)
    assert run.spent.rho == pytest.approx(2 * block_price(0.05, 1 / 32, orders))
    assert run.reserved.rho == 0


def test_only_the_sample_is_asked_and_only_once_it_is_paid_for():
    aggregator, paid = sampled(classes=["cat", "dog"], max_attempts=1), []

    def vote(teacher):
        paid.append(aggregator.receipt["spent"]["rho"] > 0)
        return "dog"

    assert aggregator.from_teachers(range(2000), vote) == "dog"
    assert 70 < len(paid) < 130
    assert all(paid)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bad", [lambda: 1 / 0, lambda: 7, lambda: "fox", lambda: [1, 1]])
def test_a_teacher_that_fails_loses_only_its_vote(bad):
    assert sampled().from_teachers(range(2000), lambda at: 2 if at % 4 else bad()) == 2


def test_a_teacher_s_warning_does_not_show_that_it_was_sampled(recwarn):
    assert (
        sampled().from_teachers(range(2000), lambda at: warnings.warn(str(at), stacklevel=1) or 2)
        == 2
    )
    assert not recwarn


def test_teachers_in_a_filtered_series_are_all_asked(read_counts):
    teachers = pd.Series([1] * 400)[::2]
    sampled(teachers=200, layout="solo", sampling_rate=1).from_teachers(teachers, int)
    assert read_counts[0].tolist() == [0, 200, 0]


def test_a_closed_aggregator_says_so():
    (aggregator := sampled()).close()
    with pytest.raises(ValueError, match="is closed"):
        aggregator([300, 1700, 0])


@pytest.mark.filterwarnings("error")
def test_nothing_but_the_answers_shows_the_size_of_a_sample():
    def receipt(teachers):
        aggregator = sampled(layout="solo", threshold=90)
        aggregator([teachers, 0, 0])
        aggregator.from_votes(np.zeros(teachers))
        aggregator.from_teachers(range(teachers), lambda teacher: 0)
        return aggregator.receipt

    assert receipt(0) == receipt(1) == receipt(200)


@pytest.mark.parametrize("vote", [1, np.int32(1), torch.tensor(1), "b", np.str_("b")])
def test_without_a_rate_every_teacher_is_asked(vote, read_counts):
    aggregator = sampled(sampling_rate=None, teachers=200, classes=["a", "b"])
    assert aggregator.from_teachers(range(200), lambda at: vote if at else None) == "b"
    assert (read_counts[0].tolist(), aggregator.receipt["sampling"]) == ([0, 199], None)


def test_pooled_teachers_are_counted_before_the_sample_is_drawn():
    with pytest.raises(ValueError, match="each of the 2,000 teachers"):
        sampled()([0, 100, 0])
    with pytest.raises(ValueError, match="each of the 2,000 teachers"):
        sampled().from_teachers(range(100), lambda teacher: 1)


def test_an_aggregator_from_outside_needs_solo_teachers_and_a_number_of_queries():

    assert sampled(NoisyTop, layout="solo", max_attempts=9)([[0, 2000, 0]] * 9) == [1] * 9
    with pytest.raises(ValueError, match="needs `max_attempts`"):
        sampled(NoisyTop, layout="solo")
    with pytest.raises(ValueError, match="no price for a sample of pooled"):
        sampled(NoisyTop, max_attempts=9)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"name": "between"}, "costs ρ alone"),
        ({"name": "sparse", "layout": "solo"}, "costs ρ alone"),
        ({"name": "threshold", "epsilon": np.inf}, "costs ρ alone"),
        ({"name": "gnmax"}, "gnmax with threshold=0"),
        ({"epsilon": np.inf}, "finite ε"),
        ({"sigma": 0.1}, "nothing with 100 teachers in a sample"),
        ({"max_attempts": 10**8}, "nothing with 100 teachers in a sample"),
        *(({"sampling_rate": rate}, "`sampling_rate` must be") for rate in (0, 2, np.nan, "all")),
    ],
)
def test_mistakes_name_their_cause(mistake, cause):
    with pytest.raises(ValueError, match=cause):
        sampled(**mistake)


def test_the_data_dependent_epsilon_is_refused():
    with pytest.raises(ValueError, match="omit `sampling_rate`"):
        sampled("gnmax", threshold=0).data_dependent_epsilon([0, 2000, 0])
