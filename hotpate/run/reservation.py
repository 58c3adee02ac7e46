"""Manages a run's entry in the ledger, and refuses to resume from out-of-date files.

Restoring the state, the ledger or the output folder from a backup could spend the budget twice. So
the three are compared before anything is spent.
"""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from hotpate.accounting.budget import Budget
from hotpate.accounting.cost import Cost
from hotpate.accounting.errors import LedgerError
from hotpate.accounting.ledger import Ledger, Run
from hotpate.accounting.ledger_file import PathLike
from hotpate.errors import SettingsError
from hotpate.release.folders import undate
from hotpate.release.output import Output
from hotpate.release.receipt import Receipt
from hotpate.run.user_state import remember_finished
from hotpate.run.witness import Witness
from hotpate.state.file import RunState


class Reservation:
    def __init__(
        self,
        state: RunState,
        ledger: PathLike | None,
        budget: Budget,
        output: Output,
        is_new: bool = False,
    ) -> None:
        if state.header.has_ledger != (ledger is not None):
            began = "with a ledger; pass the same" if ledger is None else "without one; leave out"
            raise SettingsError(f"a run keeps its ledger, and this one began {began} --ledger")
        self._state, self._path, self._budget, self._output = state, ledger, budget, output
        self._witness, self._is_new = Witness(output.directory, state.header.name), is_new

    @contextmanager
    def open(self, unit: str) -> Iterator[Run]:
        """Yields the run's ledger entry, new or resumed, with its budget reserved.

        If the run stops early, the budget stays reserved for `--resume`. A run with no state folder
        cannot resume, so its unspent budget is freed.
        """
        state = self._state
        has_begun = state.journal.spent is not None or self._witness.exists()
        with closing(self._ledger(has_begun)) as ledger:
            run = ledger.find_run(state.header.name, self._budget)
            if run is None and not has_begun:
                run = self._start(ledger, unit)
            if run is None:
                raise _lacks_charges()
            self._refuse_older_copies(run)
            run.reserve()
            state.checkpoint(run)
            try:
                yield replace(run, witness=self._witness.advance)
            finally:
                if state.folder is None:
                    run.end()

    def _start(self, ledger: Ledger, unit: str) -> Run:
        try:
            return ledger.start_run(self._budget, unit, self._state.header.name)
        except LedgerError:
            if self._is_new:  # another run reserved the budget while the model was loading
                self._remove_files()
            raise

    def withdraw(self, run: Run) -> None:
        """Ends a refused run and deletes its files. Its charges stay in the ledger."""
        run.end()
        run.ledger.rewrite()
        if self._state.folder is not None:  # the ledger file may be in that folder
            run.ledger.close()
        self._remove_files()

    def _remove_files(self) -> None:
        self._state.remove()
        self._witness.remove()
        self._output.release()

    def settle_plan(self, run: Run) -> None:
        """Records the plan's name in the state and the ledger, and refuses a second plan.

        A second plan could move a unit to a cohort with unspent budget, and so use its data twice.
        """
        journal = self._state.journal
        if journal.plan_name is None:
            journal.plan_name = secrets.token_hex(8)
        self._state.save()
        if not run.settle_plan(journal.plan_name):
            raise older_state("the ledger has another plan for this run than its state")

    def end(self) -> None:
        """Ends the ledger entry and deletes the state. Call it once the receipt is complete.

        The state is deleted last, so that `tidy_up` can finish if the process is killed here.
        """
        if self._path is not None and self._state.folder is not None:
            with closing(Ledger.open(self._path)) as ledger:
                if (run := ledger.find_run(self._state.header.name, self._budget)) is None:
                    raise _lacks_charges()
                run.end()
                ledger.rewrite()
        self._witness.remove()
        if (out := self._output.directory) is not None:
            undate(out)
            remember_finished(out, self._state.header)
        self._state.remove()

    def tidy_up(self, complete: Receipt) -> None:
        """Finishes a run that was killed after its final receipt but before `end`, at no cost."""
        lines = self._state.lines()
        found = (hashlib.sha256(b"".join(lines)).hexdigest(), self._state.header.seed)
        if found != (complete.synthetic_sha256, complete.generation.seed):
            raise older_state("the receipt is complete, and the run's state is not")
        self._output.begin(lines, complete)
        self.end()

    def _ledger(self, has_begun: bool) -> Ledger:
        path = self._state.ledger
        if self._path is not None:
            return Ledger.open(self._path)
        if path is not None and has_begun:
            if not path.exists():
                raise LedgerError(f"the run's own ledger, {path}, is gone; restore it to resume")
            return Ledger.open(path)
        if path is not None:
            path.unlink(missing_ok=True)  # a killed run may have left a partial file
        return Ledger.create(self._budget, path, mode=0o600)

    def _refuse_older_copies(self, run: Run) -> None:
        journal, stamp, spent = self._state.journal, run.stamp(), run.spent()
        if stamp.charges < journal.charges or not Cost(*journal.spent or ()).within(spent):
            raise _lacks_charges()
        if journal.plan_name is None and run.plan() is not None:
            raise older_state("the ledger has a plan for this run, and its state has none")
        # A run begun by an older version has no witness file yet (see witness.py), so this
        # comparison with the receipt is its only check.
        if (receipt := self._output.earlier_receipt()) and (
            (receipt.spent.rho or 0) > spent.rho
            or receipt.records > len(self._state.lines())
            or sum(sum(group.attempts) for group in receipt.groups)
            > sum(tally.attempts for tally in journal.tallies.values())
        ):
            raise older_state("the receipt shows more than the run's state and ledger do")
        self._witness.take_up(
            stamp, may_be_missing=self._state.header.has_ledger or not stamp.charges
        )


def _lacks_charges() -> LedgerError:
    return LedgerError(
        "the ledger lacks charges that this run has made; "
        "pass the ledger that it began with, and not an older copy"
    )


def older_state(sign: str) -> SettingsError:
    return SettingsError(
        f"{sign}; older copies would spend the budget twice, so bring back the latest state"
    )
