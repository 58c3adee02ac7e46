import math
import shutil
import sqlite3
import threading
from contextlib import closing, suppress
from dataclasses import astuple
from pathlib import Path

import pytest

from hotpate.accounting.budget import Budget
from hotpate.accounting.cost import Cost
from hotpate.accounting.errors import BudgetExhausted, LedgerError
from hotpate.accounting.ledger import Ledger
from hotpate.accounting.ledger_file import LedgerFile

WHOLE = Budget(8, 1e-6, Cost(1.0, 1e-7))
HALF = Budget(5.3, 1e-6, Cost(0.5, 5e-8))


@pytest.fixture
def path(tmp_path):
    Ledger.create(WHOLE, tmp_path / "ledger.db").close()
    return tmp_path / "ledger.db"


def test_a_run_costs_shared_charges_plus_the_componentwise_maximum_and_runs_add(path):
    ledger = Ledger.open(path)
    run = ledger.start_run(HALF, "record")
    run.shared_account().charge(Cost(0.125))
    run.cohort_account(0).charge(Cost(0.125))
    run.cohort_account(0).charge(Cost(0.125))
    run.cohort_account(1).charge(Cost(0.0625, 1e-8))
    assert run.spent() == Cost(0.375, 1e-8)
    ledger.start_run(HALF, "record").cohort_account(1).charge(Cost(0.25))
    assert Ledger.open(path).spent() == Cost(0.625, 1e-8)


@pytest.mark.parametrize("too_much", [Cost(0.25), Cost(0, 6e-8), Cost(math.inf)])
def test_a_charge_past_either_cap_is_refused_and_leaves_no_trace(path, too_much):
    run = Ledger.open(path).start_run(HALF, "record")
    run.shared_account().charge(Cost(0.125))
    run.cohort_account(0).charge(Cost(0.25))
    with pytest.raises(BudgetExhausted):
        run.cohort_account(0).charge(too_much)
    assert Ledger.open(path).spent() == Cost(0.375)


def test_a_run_holds_its_budget_from_its_start_until_it_ends(path):
    first, second = (Ledger.open(path).start_run(HALF, "record") for _ in range(2))
    first.cohort_account(0).charge(Cost(0.125))
    tenth = Budget(3, 1e-6, Cost(0.1))
    with pytest.raises(LedgerError, match=r"reserved by run 1 \(ρ = 0.375\), run 2 .* release"):
        Ledger.open(path).start_run(tenth, "record")
    first.end()
    Ledger.open(path).start_run(tenth, "record")
    second.cohort_account(0).charge(HALF.cap)
    with pytest.raises(BudgetExhausted):
        first.cohort_account(0).charge(Cost(0.125))
    with pytest.raises(LedgerError, match="has ended"):
        first.reserve()


def test_a_released_run_spends_nothing_until_it_has_room_again(path):
    ledger = Ledger.open(path)
    first = ledger.start_run(WHOLE, "record")
    first.cohort_account(0).charge(Cost(0.25))
    ledger.release(first.number)
    second = ledger.start_run(HALF, "record")
    with pytest.raises(LedgerError, match="was released"):
        first.cohort_account(0).charge(Cost(0.125))
    with pytest.raises(LedgerError, match="no room for the rest of run 1"):
        first.reserve()
    second.end()
    first.reserve()
    first.cohort_account(0).charge(Cost(0.75))
    with pytest.raises(LedgerError, match="has no run 3"):
        ledger.release(3)


def test_the_epsilon_that_a_refusal_offers_does_fit():
    ledger = Ledger.create(Budget.of(8, 1e-6))
    assert ledger.room() == 8
    ledger.start_run(ledger.budget, "record").cohort_account(0).charge(Cost(0.4))
    ledger.release(1)
    ledger.start_run(Budget.of(2, 1e-6), "record")
    with pytest.raises(LedgerError, match=f"ε = {ledger.room():g} would fit"):
        ledger.start_run(ledger.budget, "record")
    with pytest.raises(LedgerError):
        ledger.start_run(Budget.of(ledger.room() + 0.001, 1e-6), "record")
    ledger.start_run(Budget.of(ledger.room(), 1e-6), "record")


def test_units_cannot_be_mixed(path):
    Ledger.open(path).start_run(HALF, "record")
    with pytest.raises(LedgerError, match="same unit"):
        Ledger.open(path).start_run(HALF, "user")


def test_a_finite_ledger_refuses_a_run_without_privacy(path):
    with pytest.raises(LedgerError, match="only private runs"):
        Ledger.open(path).start_run(Budget.of(math.inf, 1e-6), "record")


def test_a_ledger_never_starts_again_from_zero(path):
    with pytest.raises(LedgerError, match="never reset"):
        Ledger.create(WHOLE, path)
    with pytest.raises(LedgerError, match="ledger init"):
        Ledger.open(path.with_name("typo.db"))
    whole = path.read_bytes()
    for damaged in (b"", b"some text", whole[: len(whole) // 2]):
        path.write_bytes(damaged)
        with pytest.raises(LedgerError):
            Ledger.open(path)
        assert path.read_bytes() == damaged


def test_a_newer_format_is_refused(path):
    sqlite3.connect(path).execute("PRAGMA user_version = 99")
    with pytest.raises(LedgerError, match="newer"):
        Ledger.open(path)


def test_no_damage_makes_a_ledger_forget(tmp_path):
    path = tmp_path / "book.db"
    ledger = Ledger.create(Budget.of(1, 1e-6), path)
    ledger.start_run(ledger.budget, "record").cohort_account(0).charge(Cost(0.0123))
    expected = (ledger.budget, ledger.runs())
    ledger.close()
    whole = path.read_bytes()
    # Every byte that holds something, flipped in turn, and then the file cut short.
    flipped = [
        whole[:at] + bytes([byte ^ 4]) + whole[at + 1 :] for at, byte in enumerate(whole) if byte
    ]
    refused = 0
    for content in [*flipped, *(whole[:end] for end in range(0, len(whole), 1000))]:
        path.write_bytes(content)
        try:
            with closing(Ledger.open(path)) as opened:
                assert (opened.budget, opened.runs()) == expected
        except LedgerError:
            refused += 1
    assert refused > 100


def test_no_run_starts_on_a_budget_that_the_accountant_does_not_confirm():
    honest = Budget.of(1, 1e-6)
    inflated = Budget(1, 1e-6, Cost(1.001 * honest.cap.rho))
    for whole, run in ((inflated, honest), (Budget.of(2, 1e-6), inflated)):
        with pytest.raises(ArithmeticError, match="does not confirm"):
            Ledger.create(whole).start_run(run, "record")


def test_a_charge_takes_no_more_work_on_a_long_ledger():
    class Counted(LedgerFile):
        def __init__(self, connection, path):
            connection.set_progress_handler(lambda: instructions.append(1), 1)
            super().__init__(connection, path)

    instructions, work = [], []
    for cohorts in (30, 300):
        file = Counted.create((WHOLE.epsilon, WHOLE.delta, *astuple(WHOLE.cap)), None, 0o600)
        run = Ledger(file).start_run(HALF, "record")
        for cohort in range(cohorts):
            run.cohort_account(cohort).charge(Cost(1e-3))
        instructions.clear()
        run.cohort_account(7).charge(Cost(1e-3))
        work.append(len(instructions))
    assert 0 < work[1] == work[0]


def test_a_charge_never_seals_in_damage(path):
    run = Ledger.open(path).start_run(HALF, "record")
    run.cohort_account(0).charge(Cost(0.25))
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE spent SET rho = 0")
    with suppress(LedgerError):
        run.cohort_account(0).charge(Cost(0.125))
    with pytest.raises(LedgerError, match="damaged"):
        Ledger.open(path)


def test_a_thread_that_reads_does_not_undo_a_charge(path):
    class ReadMidway(LedgerFile):
        def put(self, table, row, replacing=()):
            number = super().put(table, row, replacing)
            if table == "spent":
                reader.start()
                reader.join(0.1)
            return number

    run = Ledger(ReadMidway.open(path)).start_run(HALF, "record")
    reader = threading.Thread(target=run.spent)
    run.cohort_account(0).charge(Cost(0.25))
    reader.join()
    assert run.spent() == Cost(0.25)


def test_a_damaged_ledger_of_an_older_format_is_not_migrated(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "fixtures/0f3ad62/ledger.db", tmp_path)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE spent SET rho = 0")
    with pytest.raises(LedgerError, match="damaged"):
        Ledger.open(path)
