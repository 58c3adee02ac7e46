import json
import math

import numpy as np
import pytest

from hotpate.config.settings import Settings
from hotpate.tools.audit.bounds import least_epsilon, least_rho, separated
from hotpate.tools.audit.faults import FAULTS, AuditNoise
from hotpate.tools.audit.sampled import attack_sampled_teachers


@pytest.fixture
def audit(cli):
    def run(flags, trials):
        status, out, _ = cli(
            "audit", "--json", "--insecure-noise-seed=0", f"--trials={trials}", *flags.split()
        )
        found = json.loads(out)
        assert status == found["claim_refuted"]
        return found

    return run


def test_the_bounds_on_randomized_response_are_valid_and_near():
    rng, truth = np.random.default_rng(0), math.e / (1 + math.e)
    limits = [separated(*rng.binomial(5000, [truth, 1 - truth]), 5000, 0.9) for _ in range(200)]
    epsilons = np.array([least_epsilon(*pair, 0) for pair in limits])
    assert np.mean(epsilons > 1) <= 0.1
    assert epsilons.min() > 0.85
    assert least_rho(truth, 1 - truth, 0) == pytest.approx(math.tanh(0.5), rel=0.01)
    assert least_epsilon(0.01, 0.001, delta=0.01) == least_rho(0.01, 0.001, 0.01) == 0


@pytest.mark.parametrize("layout", ["solo", "pooled"])
@pytest.mark.parametrize("aggregator", ["guided", "argmax", "weighted", "gnmax"])
@pytest.mark.slow
def test_the_bound_stays_under_the_claim_and_is_not_vacuous(audit, aggregator, layout):
    found = audit(f"--aggregator {aggregator} --layout {layout} --epsilon 4", 2000)
    assert 0.15 < found["epsilon_lower_bound"] < 4
    assert not found["claim_refuted"]


@pytest.mark.parametrize(
    "flags",
    [
        "between --layout solo",
        "between --layout pooled",
        "sparse --layout solo",
        "sparse --layout pooled",
        "sparse --individual-charging",
    ],
)
def test_the_bound_stays_under_a_block_s_claim(audit, flags):
    assert not audit(f"--aggregator {flags}", 20)["claim_refuted"]


@pytest.mark.parametrize(
    ("flags", "trials"),
    [
        ("guided --layout pooled --fault quarter-noise", 2000),
        ("argmax --fault quarter-noise", 2000),
        ("weighted --fault quarter-noise", 8000),
        ("guided --fault voted-only", 2000),
        ("argmax --fault voted-only", 2000),
        ("gnmax --fault voted-only", 2000),
    ],
)
@pytest.mark.slow
def test_the_bound_passes_the_claim_for_a_planted_fault(audit, flags, trials):
    assert audit(f"--aggregator {flags}", trials)["epsilon_lower_bound"] > 1


@pytest.mark.parametrize(
    ("flags", "trials"),
    [
        ("sparse --individual-charging --fault quarter-noise --epsilon 4", 250),
        ("argmax --layout pooled --fault priced-as-solo --epsilon 4", 15_000),
    ],
)
@pytest.mark.slow
def test_subtler_faults_are_refuted_through_rho(audit, flags, trials):
    found = audit(f"--aggregator {flags}", trials)
    assert found["rho_lower_bound"] > found["rho"]


@pytest.mark.parametrize(
    ("flags", "trials"),
    [
        ("sparse", 60),
        ("sparse --layout pooled", 200),
        ("sparse --individual-charging", 60),
        ("between", 80),
    ],
)
@pytest.mark.slow
def test_too_little_noise_in_a_block_is_refuted_by_single_attempts(audit, flags, trials):
    found = audit(f"--aggregator {flags} --fault quarter-noise", trials)
    assert found["epsilon0_lower_bound"] > found["epsilon0"]
    assert found["claim_refuted"]


def test_repeated_votes_are_refuted_only_if_they_are_free(audit):
    assert not audit("--attack looks --layout pooled", 300)["claim_refuted"]
    assert audit("--attack looks --layout pooled --fault free-looks", 500)["claim_refuted"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--fault free-looks", "needs --attack looks"),
        ("--fault reused-sample", "needs --attack sampled-teachers"),
        ("--attack sampled-teachers --aggregator sparse", "never samples"),
        ("--attack sampled-teachers --aggregator blend", "an aggregator of votes"),
        ("--attack sampled-teachers --layout pooled", "needs --layout solo"),
        ("--attack looks --aggregator argmax", "does not repeat its votes"),
        ("--attack selection --aggregator sparse", "no --aggregator"),
        ("--attack hostile-topics --fault voted-only", "only the fault"),
        ("--attack looks --end-to-end", "does not go with"),
    ],
)
def test_flags_that_do_not_fit_the_attack_are_refused(cli, flags, cause):
    status, _, error = cli("audit", *flags.split())
    assert (status, cause in error) == (2, True)


@pytest.mark.parametrize("aggregator", ["guided", "argmax", "weighted", "gnmax"])
def test_a_sample_is_refuted_if_its_size_is_released(audit, aggregator):
    flags = f"--attack sampled-teachers --aggregator {aggregator}"
    assert not audit(flags, 40)["claim_refuted"]
    assert audit(f"{flags} --fault released-size", 40)["epsilon_lower_bound"] > 1


@pytest.mark.parametrize(
    ("fault", "pair", "cut"), [("reused-sample", 0, 28), ("hashed-sample", 1, 3)]
)
@pytest.mark.slow
def test_a_sample_is_refuted_unless_it_is_fresh_and_independent(fault, pair, cut):
    """The event is given, since a pilot that finds it takes many more trials."""
    settings, trials = Settings.of(epsilon=1), 1000

    def share_of_claim(fault):
        attack = attack_sampled_teachers(settings, fault, FAULTS.get(fault, AuditNoise)(0))
        seldom, often = (sum(t() >= cut for _ in range(trials)) for t in attack.pairs[pair])
        limits, budget = separated(often, seldom, trials, 0.5), settings.budget()
        return least_rho(*limits, 0, budget.order) / budget.cap.rho

    assert share_of_claim(None) < 1 < share_of_claim(fault)


@pytest.mark.slow
def test_a_step_of_dp_sgd_stays_under_its_claim(audit):
    assert not audit("--attack training", 2000)["claim_refuted"]


@pytest.mark.parametrize("fault", ["no-clipping", "no-noise", "fixed-batches"])
@pytest.mark.slow
def test_a_broken_step_of_dp_sgd_is_caught(audit, fault):
    assert audit(f"--attack training --fault {fault}", 2000)["claim_refuted"]


def test_hostile_topics_win_with_the_noise_off_and_not_with_it_on(audit):
    found = audit("--attack hostile-topics --epsilon 2", 1000)
    won = {"without": 0, "with": 1}
    assert found["picked"]["noise_off"] == {"anchors": won, "candidates": won}
    for rates in found["picked"]["noise_on"].values():
        assert 0.03 < rates["with"] - rates["without"] < 0.2
    assert not found["claim_refuted"]
    assert audit("--attack hostile-topics --epsilon 2 --fault no-noise", 100)["claim_refuted"]
