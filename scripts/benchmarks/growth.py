"""The part `growth` of scale.py: no cost should grow faster than the job.

Each figure is the time of one unit of work, in a usual job and in one ten times as large. A ratio
near 1 means linear time. The time of the smallest job, which loads the model, is taken off.

Waits for a disk or for other programs would hide the growth. So times are processor time on one
thread, and files are kept in memory where the system allows.
"""

import statistics
import tempfile
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tiny_model import tiny_options
from watching import ChargeTimer

import hotpate

COHORTS, LENGTHS = (50, 500), (64, 640)
_TEACHERS = 16
_EPSILON = 200  # pays for the longest record with so few teachers
_REPEATS = 3
_MEMORY = Path("/dev/shm")


class Jobs:
    def __init__(self, folder: Path) -> None:
        self._folder, self._options = folder, tiny_options(folder)

    def seconds(self, cohorts: int, length: int, **options: Any) -> float:
        """The time of a job in which each cohort writes one record, and each token is charged."""
        texts = [f"text {number}" for number in range(cohorts * _TEACHERS)]
        out = Path(tempfile.mkdtemp(dir=self._folder)) / "out"
        began = time.process_time()
        result = hotpate.generate(
            texts,
            epsilon=_EPSILON,
            records=len(texts),
            teachers=_TEACHERS,
            num_records=cohorts,
            max_tokens=length,
            max_attempts=length,
            out=out,
            **self._options,
            **options,
        )
        seconds = time.process_time() - began
        assert sum(result.receipt["groups"][0]["attempts"]) == cohorts * length
        return seconds

    def tokens(self, lengths: Sequence[int], ledgers: Sequence[Path | None]) -> list[float]:
        """Seconds a token. The jobs take turns, so that other load slows them alike."""

        def token(length: int, ledger: Path | None) -> float:
            whole, fixed = (self.seconds(1, size, ledger=ledger) for size in (length, 1))
            return (whole - fixed) / (length - 1)

        rounds = [list(map(token, lengths, ledgers)) for _ in range(_REPEATS)]
        return list(map(statistics.median, zip(*rounds, strict=True)))

    def record(self, cohorts: int, ledger: Path) -> float:
        """Seconds a record. It makes `ledger`, and leaves a row in it for each cohort."""
        hotpate.create_ledger(ledger, epsilon=100 * _EPSILON)
        fixed = min(self.seconds(1, length=1) for _ in range(_REPEATS))
        return (self.seconds(cohorts, length=1, ledger=ledger) - fixed) / (cohorts - 1)

    def charge(self, ledger: Path) -> float:
        timer = ChargeTimer()
        self.seconds(1, min(LENGTHS), ledger=ledger, aggregator=timer.aggregator())
        return statistics.median(timer.seconds)


def _line(unit: str, sizes: Sequence[int], of: str, seconds: Sequence[float]) -> str:
    usual, large = seconds
    return (
        f"{unit}, at {sizes[0]:,} and {sizes[1]:,} {of}: "
        f"{1000 * usual:.2f} and {1000 * large:.2f} ms, {large / usual:.2f} times"
    )


def report() -> str:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(dir=_MEMORY if _MEMORY.is_dir() else None) as folder:
        jobs = Jobs(Path(folder))
        ledgers = [Path(folder) / f"{cohorts}.ledger" for cohorts in COHORTS]
        records = list(map(jobs.record, COHORTS, ledgers))
        charged = jobs.tokens([min(LENGTHS)] * 2, ledgers)
        charges = list(map(jobs.charge, ledgers))
        lines = [
            _line("a record", COHORTS, "records and cohorts", records),
            _line("a token", LENGTHS, "tokens in the record", jobs.tokens(LENGTHS, [None] * 2)),
            _line("a token with its charge", COHORTS, "rows in the ledger", charged),
            _line("a charge alone", COHORTS, "rows in the ledger", charges),
        ]
    return "\n".join(lines)
