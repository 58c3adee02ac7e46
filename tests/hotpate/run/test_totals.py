"""Runs on one file add up, whether or not the user names a ledger."""

import json
import shutil
from pathlib import Path

import pytest

import hotpate
from hotpate.accounting.budget import Budget

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROWS = [{"text": f"note {number}"} for number in range(400)]


@pytest.fixture
def data(table):
    return table("notes.csv", ROWS)


def test_runs_on_a_file_stop_at_a_total_of_ten(small_run, data, cli):
    receipts, refusal = [], ""
    for number in range(10):
        try:
            receipts.append(small_run(data, epsilon=4, num_records=40, out=f"run{number}").receipt)
        except ValueError as error:
            refusal = str(error)
            break
    assert 4 <= len(receipts) < 10
    assert ("`ledger`" in refusal, "`no_ledger" in refusal) == (True, True)
    assert not Path(f"run{len(receipts)}").exists()

    used, rho = receipts[-1]["dataset"], sum(receipt["spent"]["rho"] for receipt in receipts)
    assert (used["runs"], used["epsilon_allowed"]) == (len(receipts), 10)
    assert 8 < used["epsilon"] == pytest.approx(Budget.of(10, 1e-6, 1e-7).epsilon_for(rho))
    assert json.loads(cli("ledger", "show", data, "--json")[1])["epsilon_spent"] == used["epsilon"]
    last, words = f"run{len(receipts) - 1}", f"the dataset has used ε = {used['epsilon']:.3g}"
    assert words in cli("verify", last)[1]
    assert words in hotpate.report(last).read_text()

    assert small_run(data, epsilon=4, no_ledger=True).receipt["dataset"] is None
    hotpate.create_ledger("own.ledger", 5)
    assert small_run(data, epsilon=4, ledger="own.ledger").receipt["dataset"]["runs"] == 1
    assert len(hotpate.open_ledger(data)["runs"]) == len(receipts)


@pytest.mark.parametrize(("epsilon", "delta"), [(50, None), (10, 1e-4)])
def test_a_larger_first_run_sets_the_total(small_run, data, epsilon, delta):
    used = small_run(data, epsilon=epsilon, delta=delta).receipt["dataset"]
    assert epsilon <= used["epsilon_allowed"] <= 1.3 * epsilon


def test_the_total_goes_on_when_rows_are_added_or_a_link_is_read(small_run, table, data):
    small_run(data, epsilon=4)
    table(data, [*ROWS, {"text": "one more"}])
    Path("link.csv").symlink_to(data)
    assert small_run("link.csv", epsilon=4).receipt["dataset"]["runs"] == 2


def test_a_copy_cannot_start_a_new_total_unseen(small_run, data):
    small_run(data, epsilon=4)
    shutil.copy(data, "copy.csv")
    with pytest.raises(ValueError, match=r"same records as .*notes\.csv"):
        small_run("copy.csv", epsilon=4)
    ledger = hotpate.open_ledger(data)["file"]
    assert small_run("copy.csv", epsilon=4, ledger=ledger).receipt["dataset"]["runs"] == 2


def test_a_file_with_no_run_has_no_ledger_to_show(small_run, data, cli, state_folder):
    small_run(data, epsilon=float("inf"))
    small_run(data, no_ledger=True)
    status, _, err = cli("ledger", "show", data)
    assert (status, "has no ledger of its own yet" in err) == (2, True)
    assert not (state_folder / "ledgers").exists()


@pytest.mark.parametrize(("units", "delta"), [(400_000, 1e-6), (2_000_000, 1e-7), (10**8, 1e-9)])
def test_the_default_delta_stays_below_one_over_the_units(small_run, units, delta):
    assert hotpate.plan(records=units, epsilon=1)["delta"] == delta
    result = small_run(["a note"], epsilon=1, records=units, teachers=1000)
    assert (result.receipt["delta"], bool(hotpate.verify(result))) == (delta, True)
    assert hotpate.plan(records=units, epsilon=1, delta=1e-10)["delta"] == 1e-10


def test_a_counted_size_lowers_delta_too(small_run):
    hotpate.create_ledger("book.ledger", 8, delta=1e-3)  # which a run takes as its default
    result = small_run([f"n{number}" for number in range(900)], epsilon=8, ledger="book.ledger")
    assert (result.receipt["delta"], bool(hotpate.verify(result))) == (1e-4, True)
    assert result.receipt["budget"]["rho"] <= Budget.of(8, 1e-4).cap.rho
