"""An aggregator from outside the package, everywhere that a built-in one runs."""

import json
import math
from dataclasses import dataclass

import numpy as np
import pytest
from outside import NoisyTop

import hotpate
from hotpate.mechanisms.aggregators import AGGREGATORS
from hotpate.mechanisms.protocol import Mechanism
from hotpate.teachers.backends.reductions import ClippedSum

pytestmark = pytest.mark.filterwarnings("ignore:.*(teacher signal|author's claim)")


@pytest.fixture
def run(tiny_folder, tmp_path):
    def generate(aggregator=NoisyTop, **options):
        small = {"epsilon": 200, "describe": "Notes", "num_records": 3, "max_tokens": 3}
        small |= {"model": tiny_folder, "out": tmp_path / "out", "quiet": True}
        return hotpate.generate(["a note"] * 40, aggregator=aggregator, **{**small, **options})

    return generate


def test_it_writes_and_its_receipt_says_whose_claim_the_cost_is(run, cli, tmp_path):
    with pytest.warns(UserWarning, match="outside:NoisyTop .* its cost is its author's claim"):
        receipt = run().receipt
    assert (receipt["records"], receipt["cost_is_authors_claim"]) == (3, True)
    assert receipt["heard"] > 0.9
    assert receipt["spent"]["rho"] > receipt["count"]["rho"]
    status, out, _ = cli("verify", tmp_path / "out")
    assert (status, "what its author claims" in out) == (0, True)
    assert run("guided", out=None).receipt["cost_is_authors_claim"] is False


def test_a_subclass_of_a_built_in_one_is_a_claim_too(run):
    class Tweaked(AGGREGATORS["guided"]):
        pass

    assert run(Tweaked).receipt["cost_is_authors_claim"]


def test_verify_imports_nothing_that_a_receipt_names(run, cli, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    receipt = run().receipt | {"aggregator": "planted:Anything"}
    for is_claim, status in ((True, 0), (False, 2)):
        receipt["cost_is_authors_claim"] = is_claim
        (tmp_path / "out/receipt.json").write_text(json.dumps(receipt))
        assert cli("verify", tmp_path / "out")[0] == status
    assert not (tmp_path / "ran").exists()


def test_it_resumes_and_must_be_passed_again(run):
    class Stopping(NoisyTop):
        def open(self, account, noise):
            if not stops:
                stops.append(1)
                raise KeyboardInterrupt
            return super().open(account, noise)

    stops = []
    with pytest.raises(KeyboardInterrupt):
        run(Stopping)
    with pytest.raises(ValueError, match="`aggregator` has changed"):
        run(resume=True)
    assert len(run(Stopping, resume=True).records) == 3


def test_it_answers_on_arrays():
    aggregator = hotpate.Aggregator(NoisyTop, epsilon=8, teachers=500, classes=3)
    assert json.dumps(aggregator([[20, 450, 30], [480, 20, 0]])) == "[1, 0]"
    assert aggregator.receipt["cost_is_authors_claim"]


def test_the_command_line_takes_it_by_name(cli):
    flags = ("--records=5000", "--epsilon=4", "--aggregator=outside:NoisyTop", "--json")
    facts = json.loads(cli("plan", *flags)[1])
    assert (facts["aggregator"], facts["cost_is_authors_claim"]) == ("outside:NoisyTop", True)


def test_curves_draws_any_number_each_with_the_noise_of_its_epsilon(tmp_path):
    many = [type(f"Top{number}", (NoisyTop,), {}) for number in range(5)]
    points = hotpate.curves(
        probs=np.full((200, 4), 0.25),
        aggregator=[NoisyTop, *many],
        **{"epsilons": [0.01, 4, 16], "draws": 20, "out": tmp_path, "quiet": True},
    ).points
    outside = [
        p for p in points if (p["aggregator"], p["metric"]) == ("outside:NoisyTop", "tokens")
    ]
    none, low, high = (point for point in outside if point["teachers"] == 200)
    assert (none["value"], high["value"]) == (0, pytest.approx(201))
    assert 0 < low["value"] <= 201
    assert "hot Top4" in (tmp_path / "budget.svg").read_text()


@dataclass(frozen=True)
class Unstorable(NoisyTop):
    limit: float = math.inf


class OnLogits(NoisyTop):
    reduction = ClippedSum


@pytest.mark.parametrize(
    ("aggregator", "cause"),
    [
        ("median", "must be one of guided"),
        (lambda counts: 0, "subclass of hotpate.mechanisms.Mechanism"),
        ("nowhere:Top", "PYTHONPATH"),
        (Mechanism, "define calibrate, open, tokens"),
        (Unstorable, "finite Python numbers"),
    ],
)
def test_a_mistake_is_named_before_anything_is_spent(run, tmp_path, aggregator, cause):
    with pytest.raises(ValueError, match=cause):
        run(aggregator, model="/never/loaded")
    assert list(tmp_path.iterdir()) == []


def test_one_that_needs_logits_is_refused_on_arrays():
    with pytest.raises(ValueError, match="needs logits"):
        hotpate.Aggregator(OnLogits, epsilon=8, teachers=500, classes=3)
    with pytest.raises(ValueError, match="aggregators of votes"):
        hotpate.curves(probs=[[0.5, 0.5]], aggregator=OnLogits)
