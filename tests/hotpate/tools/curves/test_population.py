"""Curves for teachers that are sampled from a population."""

from contextlib import suppress

import numpy as np
import pytest

import hotpate
from hotpate.accounting.budget import Budget
from hotpate.accounting.cost import Cost
from hotpate.config.settings import Settings
from hotpate.mechanisms.blocks import TeacherSampling, block_price
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.protocol import Step
from hotpate.teachers.backends.reductions import Histogram
from hotpate.tools.meter import Meter

HOT, COLD = "coordinated", "independent"
BUDGET = Budget.of(1, 1e-6)


def measure(probs, **options):
    usual = {"layout": "solo", "draws": 20, "epsilons": [1], "thresholds": [1], "quiet": True}
    points = hotpate.curves(probs=probs, **usual | options).points
    wanted = (p for p in points if p["metric"] in ("tokens_sampled", "tokens_disjoint"))
    return {(p["metric"].removeprefix("tokens_"), p["sampler"], p["aggregator"]): p for p in wanted}


def test_teachers_with_one_answer_buy_what_the_price_allows_on_both_sides():
    found = measure(np.tile([1.0, 0], (128, 1)), population=2000, aggregators=["guided"])
    for sampler in (HOT, COLD):
        assert found["disjoint", sampler, "guided"]["value"] == pytest.approx(15 * 12, rel=0.06)
        sampled = found["sampled", sampler, "guided"]
        price = block_price(128 / 2000, 1 / (2 * 16**2), [BUDGET.order])
        assert sampled["value"] == pytest.approx(BUDGET.cap.rho // price, rel=0.06)
        assert sampled["low"] <= sampled["value"] <= sampled["high"]


def test_samples_can_pay_for_a_vote_that_no_cohort_can():
    found = measure(np.tile([1.0, 0], (32, 1)), population=2000, aggregators=["guided", "sparse"])
    assert found["disjoint", HOT, "guided"]["value"] == 0
    assert found["sampled", HOT, "guided"]["value"] > 1000
    assert ("sampled", HOT, "sparse") not in found


def test_the_estimate_for_cold_gnmax_is_what_real_blocks_write():
    """Half the queries fail the test, so a block with room for one answer would waste much."""
    probs = np.tile([[1.0] + [0] * 99, [0.01] * 100], (64, 1, 1))
    found = measure(probs, population=2500, aggregators=["gnmax"], draws=100)
    point = found["sampled", COLD, "gnmax"]
    cap, noise, rng = point["block_rho"] * 1.0001, Noise(0), np.random.default_rng(0)
    options = Settings.of(epsilon=1, aggregator="gnmax", teachers=64, sigma=point["noise"])
    mechanism = options.aggregation.calibrate(64, Cost(cap), 100)
    sampling = TeacherSampling(64 / 2500, cap, 0, (BUDGET.order,))
    meter, written = Meter(BUDGET.cap), 0
    with suppress(hotpate.BudgetExhausted):
        while True:
            sample, account = sampling.draw(range(2500), meter, noise)
            session = mechanism.open(account, noise)
            with suppress(hotpate.BudgetExhausted):
                while True:
                    counts = rng.multinomial(len(sample), probs[0, rng.integers(2)])
                    written += session.release(Histogram(counts), Step()).heard
    assert written == pytest.approx(point["value"], rel=0.1)
    assert found["sampled", HOT, "gnmax"]["value"] > 1.2 * point["value"]


def test_the_population_is_drawn_and_is_saved_with_the_probabilities(cli, tmp_path):
    np.save(given := tmp_path / "given.npy", np.full((64, 4), 0.25))
    saved, flags = tmp_path / "saved.npy", ("--draws=20", "--epsilons=1", "--aggregators=argmax")
    status, _, _ = cli(
        *("curves", "--probs", given, "--population=900", "--save-probs", saved),
        *(*flags, "--out", tmp_path / "out"),
    )
    assert (status, "900 teachers" in (tmp_path / "out/sampling.svg").read_text()) == (0, True)
    assert measure(saved, aggregators=["argmax"])
    assert not measure(given, aggregators=["argmax"])


@pytest.mark.slow
def test_data_is_its_own_population(tiny_folder):
    options = {"data": list("abcde"), "describe": "Notes", "model": tiny_folder, "max_tokens": 1}
    assert measure(None, teachers=2, aggregators=["argmax"], **options)
    assert not measure(None, aggregators=["argmax"], **options)


@pytest.mark.parametrize("population", [2, 0, 2.5])
def test_a_population_is_larger_than_the_ensemble(population):
    with pytest.raises(ValueError, match="`population` must be"):
        measure([[0.5, 0.5]] * 2, population=population)
