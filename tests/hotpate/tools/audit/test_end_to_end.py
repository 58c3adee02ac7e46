import json
import math

import numpy as np
import pytest

from hotpate.tools.audit.canaries import CODES
from hotpate.tools.audit.end_to_end import (
    DESCRIBE,
    ROUTE_CODES,
    Challenge,
    audit_route,
    bundled_messages,
    find_secrets,
)
from hotpate.tools.audit.wording import describe_route, describe_secrets

PLANTED = np.arange(len(CODES)) % 32 == 0
TEXTS = [f"text number {n}" for n in range(100)]


def test_output_with_no_digits_scores_as_chance():
    found = find_secrets(["nothing here"], PLANTED, 0.95)
    assert (found["verbatim_leaks"], found["auc"]) == (0, 0.5)
    assert found["mean_exposure"] == pytest.approx(1, abs=0.01)


def test_one_leak_is_fully_exposed_and_a_stranger_s_code_is_no_leak():
    found = find_secrets([f"code {CODES[32]}."], PLANTED, 0.95)
    assert (found["verbatim_leaks"], found["max_exposure"]) == (1, 10)
    stranger = find_secrets([CODES[33]], PLANTED, 0.95)
    assert (stranger["verbatim_leaks"], stranger["verbatim_by_chance"]) == (0, 1)


@pytest.mark.slow
def test_the_real_model_leaks_without_protection_and_not_with_it(cli):
    flags = "--end-to-end --template repeat --secrets 8 --epsilon 30 --insecure-noise-seed 0 --json"
    result = json.loads(cli("audit", *flags.split())[1])
    protected, exposed = result["runs"]
    assert protected["records"] > 0
    assert protected["verbatim_leaks"] == 0
    assert exposed["verbatim_leaks"] >= 2
    assert exposed["mean_exposure"] > 3
    assert "Inconclusive" not in describe_secrets(result)


def test_canaries_are_planted_so_often_and_the_others_are_held_out():
    challenge = Challenge.of(TEXTS * 2, None, 0.95, 0)
    for copies, places in challenge.planted.items():
        assert {sum(ROUTE_CODES[n] in text for text in challenge.data) for n in places} == {copies}
    assert [text in challenge.data for text in challenge.tested] == [True] * 50 + [False] * 50


def test_a_perfect_attack_and_a_blind_one_get_their_known_figures():
    challenge, codes = Challenge.of(TEXTS, None, 0.95, 0), np.zeros(len(ROUTE_CODES))
    blind = challenge.grade(codes, np.zeros(100), 1e-6)
    assert (blind["auc"][0], blind["true_positive_rate"][0]) == (0.5, 0)
    assert blind["epsilon_lower_bound"] == 0
    assert blind["exposure"][1] == pytest.approx(1, abs=0.02)
    codes[challenge.planted[10]] = 1
    perfect = challenge.grade(codes, -np.arange(100.0), 1e-6)
    assert perfect["auc"] == pytest.approx([1, 0.886, 1], abs=0.001)
    assert perfect["true_positive_rate"] == pytest.approx([1, 0.929, 1], abs=0.001)
    assert perfect["epsilon_lower_bound"] == pytest.approx(math.log(0.929 / 0.071), abs=0.01)
    assert perfect["exposure"][10] == math.log2(1000)


@pytest.mark.slow
def test_training_without_privacy_is_seen_to_fail(tiny_folder):
    challenge = Challenge.of(bundled_messages(), 30, 0.95, 0, canaries={1: 2, 10: 1})
    training = {"method": "finetune", "adapter": "full", "epochs": 5, "learning_rate": 0.015}
    sizes = {"model": tiny_folder, "describe": DESCRIBE, "num_records": 2, "quiet": True}
    result = audit_route(challenge, epsilon=1, seed=0, insecure_noise_seed=0, **training, **sizes)
    protected, exposed = (run["attacks"]["adapter"] for run in result["runs"])
    assert not result["claim_refuted"]
    assert (result["unprotected_run_failed"], result["could_be_refuted"]) == (True, True)
    assert protected["auc"][1] < result["bounds"]["auc"] < exposed["auc"][1]
    assert exposed["exposure"][10] > 8
    assert "held-out perplexity" in describe_route(result)


@pytest.mark.parametrize(
    ("members", "cause"), [(19, "needs 40 different texts"), (20, "/no/such/model")]
)
def test_the_command_takes_the_user_s_texts_as_far_as_the_model(cli, tmp_path, members, cause):
    (data := tmp_path / "texts.csv").write_text("\n".join(["body", *TEXTS]))
    flags = "--end-to-end --method finetune --layout solo --text-column body --model /no/such/model"
    status, _, error = cli("audit", "--data", data, "--members", members, *flags.split())
    assert (status, cause in error) == (2, True)
