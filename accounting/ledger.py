"""A dataset's budget across runs, as a privacy filter on SQLite.

A run costs its shared charges plus the most that any one of its cohorts has spent, since a unit
lies in one cohort only. Runs add. A charge is committed before `charge` returns, and one that would
pass the run's cap or the dataset's is refused. So no unit's charges ever sum to more than the cap,
which bounds its loss even when charges are chosen adaptively (Feldman and Zrnic, 2021).
"""

import hashlib
import json
import math
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Protocol, Self

from .budget import Budget
from .cost import Cost

FORMAT_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"HPAT")
_LOCK_SECONDS = 60
_SHARED = ""  # the account for charges that read more than one cohort
_SCHEMA = f"""
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = 1;
    CREATE TABLE budget (
        epsilon REAL NOT NULL, delta REAL NOT NULL, rho REAL NOT NULL, delta_extra REAL NOT NULL);
    CREATE TABLE runs (
        run INTEGER PRIMARY KEY, unit TEXT NOT NULL,
        epsilon REAL NOT NULL, delta REAL NOT NULL, rho REAL NOT NULL, delta_extra REAL NOT NULL);
    CREATE TABLE spent (
        run INTEGER NOT NULL REFERENCES runs, cohort TEXT NOT NULL,
        rho REAL NOT NULL, delta_extra REAL NOT NULL, PRIMARY KEY (run, cohort));
"""
_TO_VERSION_2 = (
    "ALTER TABLE runs ADD COLUMN name TEXT",  # by which a resumed run finds itself
    "CREATE TABLE seal (digest BLOB NOT NULL)",  # SQLite's own check misses a changed value
    "INSERT INTO seal VALUES (x'')",
    "PRAGMA user_version = 2",
)
_TABLES = ("budget", "runs", "spent")


class LedgerError(ValueError):
    """A ledger cannot be opened, or cannot take a run."""


class BudgetExhausted(RuntimeError):
    """A charge was refused. Nothing was spent on it."""


class Account(Protocol):
    def charge(self, cost: Cost, leaving_room_for: Cost | None = None) -> None:
        """Record `cost` durably, or raise BudgetExhausted and record nothing."""


@dataclass(frozen=True)
class RunEntry:
    number: int
    unit: str
    epsilon: float
    delta: float
    spent: Cost


class Ledger:
    def __init__(self, connection: sqlite3.Connection, path: str | os.PathLike[str] | None) -> None:
        self._db = connection
        self._name = name = str(path)
        self._is_file = path is not None
        with self._locked():
            if self._db.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
                raise LedgerError(f"{name} is not a hotpate ledger, or is damaged; check the path")
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise LedgerError(f"{name} was written by a newer hotpate; upgrade to open it")
            budget = self._db.execute("SELECT * FROM budget").fetchone()
            if budget is None or self._db.execute("PRAGMA integrity_check").fetchone() != ("ok",):
                raise self._damaged()
            if version == 1:
                for statement in _TO_VERSION_2:
                    self._db.execute(statement)
                self._seal()
            self._check_seal()
        epsilon, delta, *cap = budget
        self.budget = Budget(epsilon, delta, Cost(*cap), cap[1] if epsilon < math.inf else 0.0)

    @classmethod
    def create(
        cls, budget: Budget, path: str | os.PathLike[str] | None = None, mode: int = 0o666
    ) -> Self:
        """A new ledger in a file that does not exist yet, or else in memory."""
        if path is not None:
            try:
                Path(path).touch(mode, exist_ok=False)
            except FileExistsError:
                raise LedgerError(f"{path} exists, and a ledger is never reset") from None
        db = _connect(path)
        db.executescript(f"BEGIN; {_SCHEMA}")
        db.execute("INSERT INTO budget VALUES (?, ?, ?, ?)", _row(budget))
        db.execute("COMMIT")
        return cls(db, path)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        if not Path(path).is_file():
            raise LedgerError(
                f"there is no ledger {path}; create it with: hotpate ledger init {path} --epsilon E"
            )
        return cls(_connect(path), path)

    def close(self) -> None:
        self._db.close()

    def runs(self) -> list[RunEntry]:
        with self._transaction():
            spent = self._spent_by_run()
            rows = self._db.execute("SELECT run, unit, epsilon, delta FROM runs ORDER BY run")
            return [
                RunEntry(run, unit, epsilon, delta, spent.get(run, Cost()))
                for run, unit, epsilon, delta in rows
            ]

    def spent(self) -> Cost:
        with self._transaction():
            return self._total()

    def room(self) -> float:
        """The largest ε, rounded down, that a run at the ledger's δ could still ask for."""
        with self._transaction():
            return self._room(self.budget)

    def _room(self, like: Budget) -> float:
        if not self.budget.is_finite:
            return math.inf
        left = max(0.0, self.budget.cap.rho - self._total().rho)
        nearest = round(like.epsilon_for(left), 3)
        if nearest and self.budget.portion(nearest, like.delta).cap.rho > left:
            return round(nearest - 0.001, 3)
        return nearest

    def check_room(self, budget: Budget, unit: str) -> None:
        """Refuse a run that could not spend all of `budget`."""
        with self._transaction():
            self._check_room(budget, unit)

    def start_run(self, budget: Budget, unit: str, name: str | None = None) -> "Run":
        self.budget.confirm()
        budget.confirm()
        with self._transaction():
            self._check_room(budget, unit)
            insert = "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?)"
            number = self._db.execute(insert, (unit, *_row(budget), name)).lastrowid
        assert number is not None
        return Run(self, number, budget)

    def find_run(self, name: str, budget: Budget) -> "Run | None":
        """The run that was started under `name`, to go on within the same budget."""
        query = (
            "SELECT run FROM runs WHERE (epsilon, delta, rho, delta_extra, name) = (?, ?, ?, ?, ?)"
        )
        with self._transaction():
            found = self._db.execute(query, (*_row(budget), name)).fetchone()
        return Run(self, found[0], budget) if found else None

    def _spent_on(self, run: "Run", cohort: str) -> Cost:
        query = "SELECT rho, delta_extra FROM spent WHERE run = ? AND cohort = ?"
        return Cost(*self._db.execute(query, (run.number, cohort)).fetchone() or ())

    def _check_room(self, budget: Budget, unit: str) -> None:
        # One record less changes its user's prompt rather than removing it, and one doctor is many
        # patients. A cost that holds for one kind of unit does not hold for another.
        other = "SELECT unit FROM runs WHERE unit != ?"
        if found := self._db.execute(other, (unit,)).fetchone():
            raise LedgerError(
                f"the ledger {self._name} has the unit [{found[0]}] and this run [{unit}]; "
                "such costs do not add, so use the same unit in every run"
            )
        spent, cap = self._total(), self.budget.cap
        if (spent + budget.cap).within(cap):
            return
        if not budget.is_finite:
            raise LedgerError(f"the ledger {self._name} takes only private runs; leave it out")
        left = self._room(budget)
        remedy = f"ε = {left:g} would fit" if left else "its budget is used up"
        raise LedgerError(
            f"the ledger {self._name} has no room for ε = {budget.epsilon:g}; {remedy}"
        )

    def _charge(self, run: "Run", cohort: str, cost: Cost, then: Cost | None) -> None:
        with self._transaction():
            key, write = (run.number, cohort), "REPLACE INTO spent VALUES (?, ?, ?, ?)"
            after = self._spent_on(run, cohort) + cost
            self._db.execute(write, key + astuple(after + then if then else after))
            by_run = self._spent_by_run()
            if not by_run[run.number].within(run.budget.cap):
                raise BudgetExhausted("the run's budget is spent")
            if not sum(by_run.values(), Cost()).within(self.budget.cap):
                raise BudgetExhausted("the ledger's budget is spent")
            if then:
                self._db.execute(write, key + astuple(after))

    def _total(self) -> Cost:
        return sum(self._spent_by_run().values(), Cost())

    def _spent_by_run(self) -> dict[int, Cost]:
        """For each run, its shared charges plus the componentwise maximum over its cohorts."""
        query = "SELECT run, MAX(rho), MAX(delta_extra) FROM spent GROUP BY run, cohort = ?"
        totals: dict[int, Cost] = {}
        for run, rho, delta_extra in self._db.execute(query, (_SHARED,)):
            totals[run] = totals.get(run, Cost()) + Cost(rho, delta_extra)
        return totals

    def _digest(self) -> bytes:
        rows = [
            self._db.execute(f"SELECT * FROM {each} ORDER BY rowid").fetchall() for each in _TABLES
        ]
        return hashlib.sha256(json.dumps(rows, default=str).encode()).digest()

    def _seal(self) -> None:
        self._db.execute("UPDATE seal SET digest = ?", (self._digest(),))

    def _check_seal(self) -> None:
        if self._db.execute("SELECT digest FROM seal").fetchall() != [(self._digest(),)]:
            raise self._damaged()

    def _damaged(self) -> LedgerError:
        return LedgerError(
            f"the ledger {self._name} is damaged; restore a backup that has all of its runs"
        )

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._locked():
            if not self._is_file:
                yield
                return
            self._check_seal()
            changes = self._db.total_changes
            yield
            if self._db.total_changes != changes:
                self._seal()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Holds the write lock, commits durably at the end, and rolls back on any error."""
        try:
            self._db.rollback()  # of one that Ctrl-C cut short
            self._db.execute("PRAGMA synchronous = EXTRA")
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                yield
        except (sqlite3.Error, UnicodeError) as error:
            if not isinstance(error, sqlite3.OperationalError):
                raise self._damaged() from error
            raise LedgerError(f"cannot use the ledger {self._name}: {error}") from error


@dataclass(frozen=True)
class Run:
    ledger: Ledger
    number: int
    budget: Budget

    def shared_account(self) -> "LedgerAccount":
        """For mechanisms that may read any unit."""
        return LedgerAccount(self, _SHARED)

    def cohort_account(self, cohort: int) -> "LedgerAccount":
        """For mechanisms that read only this cohort, whose units are in no other."""
        return LedgerAccount(self, str(cohort))

    def spent(self) -> Cost:
        with self.ledger._transaction():
            return self.ledger._spent_by_run().get(self.number, Cost())


@dataclass(frozen=True)
class LedgerAccount:
    run: Run
    cohort: str

    def charge(self, cost: Cost, leaving_room_for: Cost | None = None) -> None:
        self.run.ledger._charge(self.run, self.cohort, cost, leaving_room_for)

    def spent(self) -> Cost:
        with self.run.ledger._transaction():
            return self.run.ledger._spent_on(self.run, self.cohort)


def _row(budget: Budget) -> tuple[float, ...]:
    return (budget.epsilon, budget.delta, budget.cap.rho, budget.cap.delta_extra)


def _connect(path: str | os.PathLike[str] | None) -> sqlite3.Connection:
    target = ":memory:" if path is None else Path(path).resolve()
    return sqlite3.connect(
        target, timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False
    )
