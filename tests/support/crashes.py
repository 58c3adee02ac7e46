"""Runs that are killed at random moments, forked from a process that has done the imports."""

import itertools
import json
import multiprocessing
import os
import time
import warnings
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path

import hotpate
from hotpate.accounting.budget import Budget
from hotpate.accounting.cost import Cost
from hotpate.accounting.errors import LedgerError
from hotpate.accounting.ledger import Ledger, LedgerAccount
from hotpate.mechanisms.aggregators import AGGREGATORS
from hotpate.mechanisms.aggregators.targeted import Block
from hotpate.mechanisms.noise import Noise
from hotpate.release.verification import verify

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        *(["hotpate.training.workers"] if "HOTPATE_KILLS" in os.environ else []),
        "dp_accounting",
        "hotpate.teachers.backends.local.backend",
        "pytest",
        "transformers.models.llama.modeling_llama",
        "transformers.models.auto.tokenization_auto",
    ]
)
TEXTS = [f"note {number}" for number in range(480)]
TEMPLATE = "Note: {record} and that is all there is to say of it.\nAnother:"


def _witness(folder, aggregator, forgetful):
    """Logs every draw of noise with its cohort, apart from the ledger and before it is used."""
    log = os.open(folder / "witness", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    kind, honest_open, current = AGGREGATORS[aggregator], AGGREGATORS[aggregator].open, []

    def watched_open(self, account, noise):
        session = honest_open(self, account, noise)

        def watched(*arguments):
            current[:] = [account.cohort, self]
            return release(*arguments)

        release, session.release = session.release, watched
        return session

    def watching(honest):
        def draw(noise, counts, scale):
            cohort, mechanism = current
            is_block = isinstance(mechanism, Block)
            rho = mechanism.cost.rho if is_block else 1 / (2 * scale**2)
            entry = [cohort, os.getpid() if is_block else time.monotonic_ns(), rho]
            os.write(log, (json.dumps(entry) + "\n").encode())
            return honest(noise, counts, scale)

        return draw

    kind.open = watched_open
    Noise.add_gaussian = watching(Noise.add_gaussian)
    Noise.add_discrete_laplace = watching(Noise.add_discrete_laplace)
    if forgetful:  # a ledger that drops every other charge
        honest_charge, turns = LedgerAccount.charge, itertools.cycle([True, False])
        LedgerAccount.charge = lambda *arguments: next(turns) and honest_charge(*arguments)


def _run(folder, model, aggregator, ledger, forgetful):
    warnings.simplefilter("ignore")
    _witness(folder, aggregator, forgetful)
    hotpate.generate(
        TEXTS,
        epsilon=8 if aggregator in ("guided", "gnmax") else 4000,
        aggregator=aggregator,
        template=folder / "template.txt",
        model=model,
        teachers=80,
        num_records=18,
        max_tokens=3,
        retries=2,
        out=folder / "out",
        ledger=ledger,
        resume=True,
        quiet=True,
    )


def _lines(folder):
    path = folder / "out/synthetic.jsonl"
    content = path.read_bytes() if path.exists() else b""
    return content[: content.rfind(b"\n") + 1].splitlines()


def _witnessed(folder):
    """The most that any cohort's noise has cost. A block is paid once by each process."""
    spent = defaultdict(dict)
    with suppress(FileNotFoundError):
        for line in (folder / "witness").read_text().splitlines():
            cohort, payment, rho = json.loads(line)
            spent[cohort][payment] = rho
    return max((sum(each.values()) for each in spent.values()), default=0)


def _check(folder, ledger, earlier):
    lines, witnessed = _lines(folder), _witnessed(folder)
    assert lines[: len(earlier)] == earlier, "a finished record was lost or changed"
    receipt = {"spent": {"rho": 0}, "count": None, "complete": False}
    if lines or (folder / "out/receipt.json").exists():
        receipt = json.loads((folder / "out/receipt.json").read_text())
        assert not (problems := verify(folder / "out").problems), problems
        assert len(lines) <= receipt["records"] <= 18
    recorded = receipt["spent"]["rho"]
    if books := [ledger] if ledger else list(folder.glob("out.private/*-ledger.db")):
        with suppress(*[] if witnessed else [LedgerError]), closing(Ledger.open(books[0])) as book:
            assert len(book.runs()) <= 1
            assert book.spent().rho >= recorded
            recorded = book.spent().rho
    counted = receipt["count"]["rho"] if receipt["count"] else 0
    assert recorded >= (counted + witnessed) * (1 - 1e-9), "noise was used that was not paid for"
    assert not lines or recorded <= receipt["budget"]["rho"]
    return lines, receipt


def kill_until_done(folder, model, aggregator, has_ledger, delays, forgetful=False):
    """Starts one run and resumes it, killing it after each of `delays`. Returns what happened."""
    folder.mkdir()
    (folder / "template.txt").write_text(TEMPLATE)
    ledger = folder / "ledger.db" if has_ledger else None
    if ledger:
        Ledger.create(Budget.of(5000, 1e-6, 5e-7), ledger).close()
    lines, kills, while_writing = [], 0, 0
    while True:
        process = PROCESSES.Process(
            target=_run, args=(folder, model, aggregator, ledger, forgetful)
        )
        process.start()
        began = time.perf_counter()
        process.join(next(delays, None))
        process.kill()
        process.join()
        lines, receipt = _check(folder, ledger, lines)
        if process.exitcode == 0:
            break
        assert process.exitcode == -9
        kills, while_writing = kills + 1, while_writing + bool(lines)
    assert receipt["complete"]
    # Each record is counted by the cohort that wrote it, so a repeat would be one too many.
    assert len(lines) == receipt["records"]
    assert len(lines) == 18 or receipt["warnings"][-1].startswith(f"wrote {len(lines)} of 18")
    assert not (folder / "out.private/run.db").exists()
    return kills, while_writing, time.perf_counter() - began


def _race(path, barrier, granted, number):
    """Starts runs of ten charges until one is refused. A run that began must get all ten."""
    with closing(Ledger.open(path)) as ledger:
        barrier.wait()
        while True:
            try:
                run = ledger.start_run(Budget(1, 1e-6, Cost(10.001 * granted[-1])), "record")
            except LedgerError as error:
                if "no room" in str(error):
                    return
                raise
            for _ in range(10):
                run.cohort_account(0).charge(Cost(granted[-1]))
                granted[number] += 1
            run.end()


def race(path, processes, charges):
    """The charges granted to each process, out of the `charges` that the ledger can pay."""
    budget = Budget.of(1, 1e-6)
    Ledger.create(budget, path).close()
    barrier = PROCESSES.Barrier(processes)
    granted = PROCESSES.Array("d", [0] * processes + [budget.cap.rho / (charges + 0.5)])
    racers = [
        PROCESSES.Process(target=_race, args=(Path(path), barrier, granted, number))
        for number in range(processes)
    ]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    assert [racer.exitcode for racer in racers] == [0] * processes
    return granted[:-1]
