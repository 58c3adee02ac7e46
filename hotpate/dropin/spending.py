"""Connects one mechanism to a ledger, for use by one process."""

import gc
import os
import threading
import weakref
from contextlib import closing, suppress
from functools import partial

from hotpate.accounting.cost import Cost
from hotpate.accounting.errors import LedgerError
from hotpate.accounting.ledger import Ledger, Run
from hotpate.accounting.ledger_file import PathLike, outside_transactions
from hotpate.config.settings import Settings
from hotpate.dropin.sampled import Poll, SampledSession
from hotpate.mechanisms.blocks import TeacherSampling
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.protocol import Answer, BuiltIn, Mechanism, Session, Step
from hotpate.mechanisms.registry import is_built_in
from hotpate.run.budgeting import open_ledger
from hotpate.teachers.backends.reductions import Histogram

_UNITS = {"pooled": "one teacher replaced", "solo": "one teacher added or removed"}


class Spending:
    """Runs a mechanism, and keeps its budget reserved for as long as it can still be charged."""

    def __init__(self, settings: Settings, ledger: PathLike | None) -> None:
        self.unit = _UNITS[settings.aggregation.layout]
        try:
            self._ledger, self.budget = open_ledger(settings, ledger, self.unit)
        except ValueError:
            gc.collect()  # an unreachable aggregator may still be reserving the budget
            self._ledger, self.budget = open_ledger(settings, ledger, self.unit)
        self._noise = Noise(settings.privacy.insecure_noise_seed)
        self._process, self._lock = os.getpid(), threading.Lock()
        self._is_shared = ledger is not None and self._ledger.budget.is_finite
        self._finalizer: weakref.finalize[..., Spending] | None = None
        # The most that the mechanism can charge. Once that is spent, the reservation is freed.
        self._full_cost: Cost | None = None

    @property
    def orders(self) -> tuple[float, ...]:
        return self.budget.orders_with(self._ledger.budget)

    def start(self, mechanism: Mechanism, sampling: TeacherSampling | None = None) -> None:
        self.run = self._ledger.start_run(self.budget, self.unit)
        end = partial(_end_abandoned, self.run, self._process)
        self._finalizer = weakref.finalize(self, outside_transactions, end)
        account = self.run.cohort_account(0)
        if sampling:
            self.run.note_subsampling()
            self._session: Session = SampledSession(mechanism, sampling, account, self._noise)
        else:
            self._session = mechanism.open(account, self._noise)
        priced = sampling or (mechanism if is_built_in(type(mechanism)) else None)
        if self._is_shared and isinstance(priced, BuiltIn | TeacherSampling):
            self._full_cost = priced.cost

    def release(self, query: Histogram | Poll) -> Answer:
        if os.getpid() != self._process:
            raise RuntimeError(
                "a forked copy of an aggregator would spend its budget again; "
                "compute votes in the workers, and aggregate them in the parent"
            )
        with self._lock:
            answer = self._session.release(query, Step())
            if self._full_cost is not None and self._full_cost.within(self.run.spent()):
                self.run.end()
                self._full_cost = None
            return answer

    def close(self) -> None:
        with closing(self._ledger):
            if os.getpid() == self._process and self._finalizer and self._finalizer.detach():
                with self._lock:
                    self.run.end()


def epsilon_to_cover(cost: Cost, settings: Settings, ledger: PathLike | None) -> float:
    """Returns an ε that just covers `cost`. It depends on the ledger, which sets some δ aside."""
    rho = cost.rho * (1 + 1e-6)
    if ledger is None:
        return max(1e-6, settings.budget().epsilon_for(rho))
    with closing(Ledger.open(ledger)) as book:
        return max(1e-6, settings.budget(book.budget).epsilon_for(rho))


def _end_abandoned(run: Run, process: int) -> None:
    """Frees a reservation, except in a forked child. If that fails, it stays, which is safe."""
    if os.getpid() == process:
        with closing(run.ledger), suppress(LedgerError):
            run.end()
