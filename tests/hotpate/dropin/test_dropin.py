import doctest
import importlib
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

import hotpate
from hotpate import Aggregator, CoordinatedSampler, IndependentSampler
from hotpate.accounting import ledger_file
from hotpate.accounting.budget import epsilon_of
from hotpate.accounting.ledger import Ledger

EXAMPLES = Path(__file__).parents[3] / "examples"
PROBS = np.random.default_rng(0).dirichlet(np.ones(6), (7, 5))


@pytest.mark.parametrize("logits", [False, True])
@pytest.mark.parametrize("sampler", [CoordinatedSampler(0), IndependentSampler()])
def test_votes_follow_each_teacher_s_distribution(sampler, logits):
    probs = np.array([[0.5, 0.3, 0.2, 0], [0, 0.1, 0.3, 0.6]])
    with np.errstate(divide="ignore"):
        rows = np.log(probs) + 900 if logits else probs
    votes = sampler.votes(np.broadcast_to(rows[:, None], (2, 20_000, 4)), logits=logits)
    for teacher, expected in zip(votes, probs, strict=True):
        counts = np.bincount(teacher, minlength=4)
        assert counts[expected == 0].sum() == 0
        assert chisquare(counts[expected > 0], 20_000 * expected[expected > 0]).pvalue > 1e-6


@pytest.mark.parametrize(
    "convert", [np.ndarray.tolist, np.float32, lambda x: torch.tensor(x, requires_grad=True)]
)
def test_every_kind_of_array_gives_the_same_votes(convert):
    expected = CoordinatedSampler(1).histogram(PROBS)
    assert expected.shape == (5, 6)
    assert (CoordinatedSampler(1).histogram(convert(PROBS)) == expected).all()
    assert (CoordinatedSampler(1).histogram(convert(np.log(PROBS)), logits=True) == expected).all()
    assert (CoordinatedSampler(1).histogram(convert(PROBS[:, 0])) == expected[0]).all()


def test_half_precision_and_no_teachers():
    assert IndependentSampler().histogram(torch.tensor(PROBS).bfloat16()).sum() == 35
    assert CoordinatedSampler().histogram(np.empty((0, 3))).tolist() == [0, 0, 0]


def test_one_more_teacher_changes_no_other_coordinated_vote():
    probs = np.random.default_rng(0).dirichlet(np.ones(5000), (30, 40))
    assert (CoordinatedSampler(3).votes(probs)[1:] == CoordinatedSampler(3).votes(probs[1:])).all()


@pytest.mark.parametrize(
    ("row", "logits"),
    [
        ([0.123, 0.2], False),
        ([1.123, -0.123], False),
        ([np.nan, 1], False),
        ([np.inf, -np.inf], False),
        ([np.nan, 0.123], True),
        ([-np.inf, -np.inf], True),
    ],
)
def test_a_row_that_is_no_distribution_is_named_and_not_quoted(row, logits):
    with pytest.raises(ValueError, match=r"^teacher 1, query 0 ") as caught:
        CoordinatedSampler().histogram([[[0.5, 0.5]], [row]], logits=logits)
    assert "123" not in str(caught.value)


def three_classes(**options):
    return Aggregator(**{"epsilon": 4, "teachers": 500, "classes": 3, **options})


@pytest.mark.parametrize("name", ["guided", "argmax", "weighted", "between", "sparse", "gnmax"])
@pytest.mark.parametrize("layout", ["solo", "pooled"])
def test_every_aggregator_answers_counts_and_hard_votes(name, layout):
    aggregator = three_classes(name=name, layout=layout, teachers=5000, insecure_noise_seed=0)
    votes = np.tile([2, 0], (5000, 1))
    assert aggregator(hotpate.count_votes(votes, 3)) == aggregator.from_votes(votes) == [2, 0]
    assert aggregator(torch.tensor([0, 5000, 0])) == 1
    receipt = json.loads(json.dumps(aggregator.receipt))
    assert (receipt["yields"], receipt["private"]) == (5, False)
    assert 0 < receipt["spent"]["rho"] <= receipt["budget"]["rho"]


def test_arrays_are_priced_as_pooled_unless_the_caller_says_solo():
    pooled, solo = three_classes(sigma=10), three_classes(sigma=10, layout="solo")
    pooled([0, 0, 500]), solo([0, 0, 500])
    assert [one.receipt["spent"]["rho"] for one in (pooled, solo)] == pytest.approx([0.01, 0.005])
    assert (pooled.receipt["unit"], pooled.receipt["private"]) == ("one teacher replaced", True)


def test_paid_answers_survive_a_budget_that_ends_inside_a_batch():
    aggregator = three_classes(max_attempts=2)
    with pytest.warns(UserWarning, match="after 2 of 3"):
        assert aggregator([[0, 500, 0]] * 3) == [1, 1, None]
    with pytest.raises(hotpate.BudgetExhausted):
        aggregator([[0, 500, 0]])


@pytest.mark.parametrize(
    "counts",
    [
        [0.2, 0.3, 0.5],
        [1, 2],
        [-1, 2, 3],
        [400, 400, 0],
        [0, 200, 0],
        [np.nan, 1, 1],
        ["a", "b", "c"],
    ],
)
def test_bad_counts_are_refused_and_cost_nothing(counts):
    aggregator = three_classes()
    with pytest.raises(ValueError, match=r"counts must|one vote from each"):
        aggregator(counts)
    assert aggregator.receipt["spent"]["rho"] == 0


def test_swapped_axes_are_refused():
    with pytest.raises(ValueError, match="first axis"):
        three_classes().from_votes(np.zeros((200, 500)))


def test_a_forked_copy_cannot_spend_the_budget_again(monkeypatch):
    aggregator = three_classes()
    monkeypatch.setattr("os.getpid", lambda: -1)
    with pytest.raises(RuntimeError, match="forked"):
        aggregator([0, 0, 500])


def test_the_receipt_outlives_the_aggregator():
    aggregator = three_classes(name="gnmax", teachers=np.int64(500), max_attempts=1)
    assert aggregator([0, 0, 500]) == 2
    aggregator.close()
    assert json.loads(json.dumps(aggregator.receipt))["spent"]["rho"] > 0


@pytest.mark.parametrize("name", ["argmax", "sparse"])
def test_what_a_block_leaves_on_a_ledger_can_be_spent(cli, tmp_path, name):
    path = tmp_path / "ledger.db"
    cli("ledger", "init", path, "--epsilon", 8)
    three_classes(name="sparse", epsilon=6, teachers=800, ledger=path)([0, 0, 800])
    rest = three_classes(name=name, epsilon=Ledger.open(path).room(), teachers=5000, ledger=path)
    assert rest([0, 0, 5000]) == 2


@pytest.fixture
def book(cli, tmp_path):
    """Room for one aggregator's budget, and not for two."""
    cli("ledger", "init", tmp_path / "ledger.db", "--epsilon", 5)
    return tmp_path / "ledger.db"


def reserved(path):
    return sum(run.reserved.rho for run in Ledger.open(path).runs())


def test_a_live_aggregator_is_not_starved_and_a_closed_or_lost_one_holds_nothing(book):
    first = three_classes(ledger=book)
    with pytest.raises(ValueError, match=r"reserved by run 1.*close its Aggregator"):
        three_classes(ledger=book)
    first.close(), first.close()
    assert three_classes(ledger=book)([0, 0, 500]) == 2
    assert reserved(book) == 0
    cycle = three_classes(ledger=book)
    cycle.itself = cycle
    del cycle
    three_classes(ledger=book)


@pytest.mark.parametrize(
    "options", [{"sigma": 10, "max_attempts": 1}, {"name": "sparse", "teachers": 5000}], ids=str
)
def test_an_aggregator_that_has_paid_for_everything_holds_nothing(book, options):
    aggregator = three_classes(ledger=book, **options)
    counts = [0, 0, options.get("teachers", 500)]
    assert reserved(book) > 0
    assert (aggregator(counts), reserved(book)) == (2, 0)
    if "name" in options:
        assert aggregator(counts) == 2


def test_an_aggregator_that_is_collected_while_the_ledger_is_locked_waits(book, monkeypatch):
    monkeypatch.setattr(ledger_file, "_LOCK_SECONDS", 0)
    held = [three_classes(ledger=book)]
    monkeypatch.setattr(ledger_file.LedgerFile, "check_seal", lambda _: held.clear())
    assert reserved(book) == 0


def test_the_process_s_end_frees_the_budget_and_a_forked_child_s_does_not(book):
    program = (
        "import os, sys, hotpate;"
        "kept = hotpate.Aggregator(epsilon=4, teachers=500, classes=2, ledger=sys.argv[1]);"
        "os.fork() or sys.exit(); os.wait(); kept([0, 500])"
    )
    assert subprocess.run([sys.executable, "-c", program, book]).returncode == 0
    assert (reserved(book), Ledger.open(book).spent().rho > 0) == (0, True)


def test_a_hopeless_aggregator_is_refused():
    with pytest.raises(ValueError, match="more teachers"):
        three_classes(name="between", epsilon=1)


def test_noisy_max_takes_any_number_of_classes():
    truth = np.arange(37)
    logits = np.broadcast_to(50 * np.eye(37), (400, 37, 37))
    assert (hotpate.noisy_max(logits, epsilon=8) == truth).all()
    assert (hotpate.noisy_max(logits, 5, sampler=CoordinatedSampler()) == truth).all()


def test_noisy_max_with_a_scale_uses_that_noise_and_charges_and_reports_it(cli, tmp_path, caplog):
    logits = np.broadcast_to([1.0, 0.0], (20, 4000, 2))
    labels = hotpate.noisy_max(logits, 20)
    # A lead of one scale is overturned with probability 3/4e; 30% less noise would give 0.205.
    assert labels.mean() == pytest.approx(0.75 / np.e, abs=0.035)
    reported = float(re.search(r"ε = ([\d.]+)", caplog.text)[1])
    assert reported == pytest.approx(epsilon_of(4000 / 20**2, 1e-6), rel=1e-3)

    cli("ledger", "init", tmp_path / "ledger.db", "--epsilon", 1)
    hotpate.noisy_max(logits[:, :6], 20, ledger=tmp_path / "ledger.db")
    assert Ledger.open(tmp_path / "ledger.db").spent().rho == pytest.approx(6 / 20**2)
    with pytest.raises(ValueError, match="no room"):
        hotpate.noisy_max(logits[:, :6], 20, ledger=tmp_path / "ledger.db")


def test_noisy_max_warns_once_and_again_only_for_a_dearer_call(caplog):
    logits = np.broadcast_to([1.0, 0.0], (20, 9, 2))
    for samples in (4, 4, 4, 1, 9, 9):
        hotpate.noisy_max(logits[:, :samples], 33)
    assert [record.getMessage()[:14] for record in caplog.records] == [
        "these 4 labels",
        "these 9 labels",
    ]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"epsilon": -1}, "`epsilon` must"),
        ({"max_attempts": 0}, "`max_attempts` must"),
        ({"name": "gnmx"}, "`name` must be one of"),
        ({"name": "threshold"}, "needs `epsilon=math.inf`"),
        ({"name": "sparse", "individual_charging": True}, 'needs `layout="solo"`'),
        ({"threshold": 0}, "`threshold` must be a number from 0.001"),
        ({"test_sigma": 9}, "argmax does not take `test_sigma`"),
        ({"name": "gnmax", "test_sigma": 0}, "`test_sigma` must"),
        ({"name": "gnmax", "threshold": -1}, "`threshold` must be a number from 0 to"),
        ({"name": "gnmax", "threshold": 0, "test_sigma": 9}, "leave out `test_sigma`"),
        ({"name": "gnmax", "test_sigma": 9, "max_attempts": 500}, "can answer nothing"),
        ({"classes": "abc"}, "`classes` must"),
        ({"classes": {"a", "b"}}, "`classes` must"),
        ({"classes": [3, 7]}, "`classes` must"),
        ({"classes": ["a", "b", "a"]}, "twice"),
        ({"classes": ["a"]}, "two classes"),
    ],
)
def test_mistakes_name_the_argument(mistake, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        three_classes(**mistake)
    assert "--" not in str(caught.value)


def test_no_language_model_is_imported():
    program = (
        "import sys, hotpate; counts = hotpate.CoordinatedSampler().histogram([[0.5, 0.5]] * 99);"
        "hotpate.Aggregator(epsilon=8, teachers=99, classes=2)(counts);"
        "sys.exit(len({'torch', 'transformers'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("module", ["aggregator", "arrays", "classic", "samplers"])
def test_the_examples_in_docstrings(module):
    failed, attempted = doctest.testmod(importlib.import_module(f"hotpate.dropin.{module}"))
    assert (failed, attempted > 0) == (0, True)


def test_the_classifier_example():
    example = runpy.run_path(EXAMPLES / "sklearn_classifier.py")
    assert example["answered"].mean() > 0.8
    assert example["accuracy"] > 0.55


def test_the_notebook_moves_a_script_over_and_plots_cold_beside_hot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    example = runpy.run_path(EXAMPLES / "cold_to_hot.py")
    cold, hot = (set(example["labels"][side]) - {None} for side in ("cold", "hot"))
    assert example["answered"]["cold"] < 200 < 300 < example["answered"]["hot"]
    assert len(cold) < len(hot)
    assert (tmp_path / "cold_to_hot.png").read_bytes().startswith(b"\x89PNG")


def test_the_game_example():
    example = runpy.run_path(EXAMPLES / "game_experts.py")
    assert len(example["played"]["cold"]) < 10 < 70 < len(example["played"]["hot"])
    assert len(set(example["played"]["hot"]) & set(example["good"])) > 25
