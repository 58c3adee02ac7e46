"""A ledger's rows in SQLite: its formats, its lock and its checksum.

SQLite's own check misses a changed value, so the file holds a seal: the XOR of every row's hash. A
write updates the seal from the rows that it touches alone. So a charge takes the same time however
long the ledger is, and damage to other rows is never sealed in.
"""

import hashlib
import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from .durability import sync_commits, sync_folder
from .errors import LedgerError

FORMAT_VERSION = 5
_APPLICATION_ID = int.from_bytes(b"HPAT")
_LOCK_SECONDS = 60
_SEAL_BYTES = 32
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
_INDEXES = (
    "CREATE INDEX dearest_in_rho ON spent (run, rho) WHERE cohort != ''",
    "CREATE INDEX dearest_in_delta ON spent (run, delta_extra) WHERE cohort != ''",
)
# What turns each format into the next.
_MIGRATIONS = {
    1: (
        "ALTER TABLE runs ADD COLUMN name TEXT",  # by which a resumed run finds itself
        "CREATE TABLE seal (digest BLOB NOT NULL)",
        "INSERT INTO seal VALUES (x'')",
    ),
    2: (
        "ALTER TABLE runs ADD COLUMN status TEXT NOT NULL DEFAULT 'released'",
        "ALTER TABLE runs ADD COLUMN plan TEXT",
        "ALTER TABLE runs ADD COLUMN charges INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE runs ADD COLUMN token TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE runs ADD COLUMN previous_token TEXT NOT NULL DEFAULT ''",
        "UPDATE runs SET plan = '' WHERE run IN (SELECT run FROM spent WHERE cohort != '')",
    ),
    3: ("ALTER TABLE runs ADD COLUMN is_subsampled INTEGER NOT NULL DEFAULT 0",),
    # Format 4's row numbers followed the order of charges, which revealed runs' relative speed.
    4: (
        "CREATE TABLE ordered (run INTEGER NOT NULL REFERENCES runs, cohort TEXT NOT NULL, "
        "rho REAL NOT NULL, delta_extra REAL NOT NULL, PRIMARY KEY (run, cohort)) WITHOUT ROWID",
        "INSERT INTO ordered SELECT * FROM spent",
        "DROP TABLE spent",
        "ALTER TABLE ordered RENAME TO spent",
        *_INDEXES,
    ),
}
_TABLES = ("budget", "runs", "spent")

PathLike = str | os.PathLike[str]
Row = tuple[Any, ...]


class _Thread(threading.local):
    deferred: list[Callable[[], None]] | None = None  # a list while it is in a transaction


_thread = _Thread()


def outside_transactions(action: Callable[[], None]) -> None:
    """Run `action` now or, if this thread is in a transaction, when that ends.

    A finalizer needs this: garbage collection can call it while its thread holds the ledger's lock.
    """
    if _thread.deferred is None:
        action()
    else:
        _thread.deferred.append(action)


class LedgerFile:
    """A ledger's database, in memory if there is no path. Use it only inside `transaction`."""

    def __init__(self, connection: sqlite3.Connection, path: PathLike | None) -> None:
        self._db, self.name = connection, str(path)
        self._lock = threading.RLock()  # without it, one thread could roll back another's charge
        with self.transaction():
            if self.row("PRAGMA application_id") != (_APPLICATION_ID,):
                raise LedgerError(
                    f"{self.name} is not a hotpate ledger, or is damaged; check the path"
                )
            (version,) = self.row("PRAGMA user_version")
            if version > FORMAT_VERSION:
                raise LedgerError(f"{self.name} was written by a newer hotpate; upgrade to open it")
            self.budget = self.row("SELECT * FROM budget")
            if version < 1 or not self.budget or self.row("PRAGMA integrity_check") != ("ok",):
                raise self._damaged()
            if version < FORMAT_VERSION:
                self._migrate(version)
            self.check_seal()

    @classmethod
    def create(cls, budget: Row, path: PathLike | None, mode: int) -> Self:
        if path is not None:
            try:
                Path(path).touch(mode, exist_ok=False)
            except FileExistsError:
                raise LedgerError(f"{path} exists, and a ledger is never reset") from None
            sync_folder(Path(path).parent)
        db = _connect(path)
        sync_commits(db)
        db.executescript(f"BEGIN; {_SCHEMA}")
        db.execute("INSERT INTO budget VALUES (?, ?, ?, ?)", budget)
        db.execute("COMMIT")
        return cls(db, path)

    @classmethod
    def open(cls, path: PathLike) -> Self:
        if not Path(path).is_file():
            raise LedgerError(
                f"there is no ledger {path}; create it with: hotpate ledger init {path} --epsilon E"
            )
        return cls(_connect(path), path)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Holds the write lock, commits durably at the end, and rolls back on any error."""
        deferred: list[Callable[[], None]] = []
        try:
            _thread.deferred = deferred
            with self._lock:
                self._db.rollback()  # Ctrl-C may have left a transaction open
                sync_commits(self._db)
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    yield
        except (sqlite3.Error, UnicodeError) as error:
            if not isinstance(error, sqlite3.OperationalError):
                raise self._damaged() from error
            raise LedgerError(f"cannot use the ledger {self.name}: {error}") from error
        finally:
            _thread.deferred = None
            for action in deferred:
                action()

    def rows(self, query: str, *values: Any) -> list[Row]:
        return self._db.execute(query, values).fetchall()

    def row(self, query: str, *values: Any) -> Row:
        """The query's first row, or () if it has none."""
        return self._db.execute(query, values).fetchone() or ()

    def put(self, table: str, row: Row, replacing: Row = ()) -> int:
        """Stores `row` in place of the one with its key, and returns its run's number."""
        marks = ", ".join("?" * len(row))
        number = self._db.execute(f"REPLACE INTO {table} VALUES ({marks})", row).lastrowid
        if table == "spent":
            stored = self.row("SELECT * FROM spent WHERE run = ? AND cohort = ?", *row[:2])
        else:
            stored = self.row("SELECT * FROM runs WHERE run = ?", number)
        changed = [(table, version) for version in (replacing, stored) if version]
        self._write_seal(_xor(changed, int.from_bytes(self.row("SELECT digest FROM seal")[0])))
        return int(stored[0])

    def rewrite(self) -> None:
        """Lays the rows out afresh, so that their places in the file show no order of charges."""
        with self._lock, suppress(sqlite3.OperationalError):  # if locked, the next run will
            self._db.execute("VACUUM")

    def check_seal(self) -> None:
        """Hash every row, and raise LedgerError if the result differs from the stored seal."""
        self._expect_seal(self._whole_seal())

    def _whole_seal(self) -> bytes:
        return _xor(
            (table, row) for table in _TABLES for row in self.rows(f"SELECT * FROM {table}")
        )

    def _migrate(self, version: int) -> None:
        if version == 2:  # its seal was one hash of all the rows
            rows = [self.rows(f"SELECT * FROM {table} ORDER BY rowid") for table in _TABLES]
            self._expect_seal(_hash(rows))
        elif version > 2:
            self.check_seal()
        for older in range(version, FORMAT_VERSION):
            for statement in _MIGRATIONS[older]:
                self._db.execute(statement)
        self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self._write_seal(self._whole_seal())

    def _write_seal(self, seal: bytes) -> None:
        self._db.execute("UPDATE seal SET digest = ?", (seal,))

    def _expect_seal(self, seal: bytes) -> None:
        if self.rows("SELECT digest FROM seal") != [(seal,)]:
            raise self._damaged()

    def _damaged(self) -> LedgerError:
        return LedgerError(
            f"the ledger {self.name} is damaged; restore a backup that has all of its runs"
        )


def _hash(value: Any) -> bytes:
    return hashlib.sha256(json.dumps(value, default=str).encode()).digest()


def _xor(rows: Iterable[tuple[str, Row]], seal: int = 0) -> bytes:
    for row in rows:
        seal ^= int.from_bytes(_hash(row))
    return seal.to_bytes(_SEAL_BYTES)


def _connect(path: PathLike | None) -> sqlite3.Connection:
    target = ":memory:" if path is None else Path(path).resolve()
    return sqlite3.connect(
        target, timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False
    )
