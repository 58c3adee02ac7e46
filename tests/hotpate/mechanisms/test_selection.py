import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotpate.accounting.cost import Cost
from hotpate.accounting.errors import BudgetExhausted
from hotpate.config.settings import Settings
from hotpate.mechanisms import selection
from hotpate.mechanisms.counting import noisy_rows
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.selection import Selection, count_votes
from hotpate.planning.lengths import BINS
from hotpate.stages.lengths import length_bins
from hotpate.tools.audit.mechanism import audit_mechanism
from hotpate.tools.meter import Meter

FREE = Cost(np.inf, np.inf)


def exact(voters, candidates, choices):
    ballots = count_votes([voters], candidates, choices)
    return Selection(0, 1).release([ballots], Meter(FREE), Noise())[0]


def near_ties(rng, count):
    """So close together that the order of a float32 sum would decide between them."""
    return (np.ones(384) + 1e-6 * rng.standard_normal((count, 384))).astype(np.float32)


@given(st.integers(0, 10**6), st.integers(1, 50), st.sampled_from([0, 1, 1e30, np.nan, np.inf]))
def test_one_unit_moves_the_totals_by_a_length_of_one_at_most(seed, choices, scale):
    rng = np.random.default_rng(seed)
    voters, candidates = rng.standard_normal((rng.integers(40), 384)), near_ties(rng, 30)
    more = np.insert(voters, rng.integers(len(voters) + 1), scale * rng.random(384), axis=0)
    moved = np.linalg.norm(exact(more, candidates, choices) - exact(voters, candidates, choices))
    assert 0.999 < moved <= 1


def test_a_unit_chooses_alike_in_any_batch_which_plain_floats_do_not(monkeypatch):
    def differ():
        together = count_votes([voters], candidates, 3).counts
        return (together != count_votes(voters[:, None], candidates, 3).counts).any()

    rng = np.random.default_rng(0)
    voters, candidates = rng.standard_normal((200, 384)), near_ties(rng, 300)
    assert not differ()
    monkeypatch.setattr(selection, "_integers", lambda rows: rows.astype(np.float32))
    assert differ()


def test_votes_go_to_the_nearest():
    voters = np.array([[1, 0.1, 0], [1, 0, 0.2], [0.1, 0, 1]])
    assert count_votes([voters], np.eye(3), 1).counts.tolist() == [2, 0, 1]


def test_each_round_is_charged_once_for_all_labels_before_any_noise():
    plan, meter = Selection.within(0.1, 3), Meter(Cost(0.1))
    ballots = [count_votes([], np.eye(4000, 2), 1)] * 2
    totals = [plan.release(ballots, meter, Noise(seed)) for seed in range(3)]
    assert np.std(totals) == pytest.approx((3 / 0.2) ** 0.5, rel=0.03)
    with pytest.raises(BudgetExhausted):
        plan.release(ballots, meter, noise=None)


@pytest.mark.parametrize("fault", [None, "quarter-noise", "voted-only"])
def test_the_audit_refutes_only_a_broken_selection(fault):
    settings = Settings.of(epsilon=1, insecure_noise_seed=0)
    assert audit_mechanism(settings, "selection", 3000, 0.95, fault)["claim_refuted"] == bool(fault)


def test_a_length_counts_once_and_every_bin_gets_noise():
    counts = [length_bins([0, 4, 5, 10**6]), length_bins([])]
    assert counts == [[2, 1, *[0] * (len(BINS) - 3), 1], [0] * len(BINS)]
    noisy = noisy_rows([length_bins([])] * 60, 5, meter := Meter(Cost(0.0201)), Noise(0))
    assert np.std(noisy) == pytest.approx(5, rel=0.1)
    with pytest.raises(BudgetExhausted):
        meter.charge(Cost(0.001))
