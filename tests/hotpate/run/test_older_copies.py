"""Copies of a run's files, taken at every moment and put back later."""

import itertools
import json
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import hotpate
from hotpate import models as run_models
from hotpate.accounting.budget import Budget
from hotpate.accounting.ledger import Ledger, LedgerAccount
from hotpate.accounting.ledger import Run as LedgerRun
from hotpate.models import Models
from hotpate.release.output import Output
from hotpate.stages.count import Count
from hotpate.state.file import RunState
from hotpate.steps.planning import MakePlan

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TEXTS = [f"note {number}" for number in range(60)]
SHAPES = {
    "one cohort": {"teachers": 60, "num_records": 2},
    "several": {"teachers": 20, "num_records": 3},
    "topics": {"topics": 2, "num_records": 2},
}


class Run:
    """Keeps a log of the charges whose noise was used, apart from every ledger."""

    def __init__(self, model):
        self.options = {"epsilon": 60, "max_tokens": 1, "looks": 1, "novelty": 0, "out": "out"}
        self.options |= {"model": model, "template": "template.txt", "quiet": True, "resume": True}
        self.charges, self._numbers = [], itertools.count()

    def __call__(self, **options):
        return hotpate.generate(TEXTS, **{**self.options, **options})

    def stop(self, owner=Output, name="end"):
        def interrupt(*_):
            raise KeyboardInterrupt

        with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(owner, name, interrupt)
            self()

    def copy(self, name="out.private"):
        return shutil.copytree(name, f"copy {next(self._numbers)}")

    @contextmanager
    def copied(self):
        """Yields copies from before each charge and after each save, with the charges so far."""

        def watched(honest):
            def call(*arguments):
                if honest is charge:
                    copies.append((self.copy(), len(self.charges)))
                honest(*arguments)
                copies.append((self.copy(), len(self.charges)))

            return call

        copies, charge = [], LedgerAccount.charge
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(LedgerAccount, "charge", watched(charge))
            patch.setattr(RunState, "save", watched(RunState.save))
            yield copies


@pytest.fixture
def run(tiny_folder, tmp_path, monkeypatch):
    def charge(account, *costs):
        honest(account, *costs)
        run.charges.append(account.cohort)

    def load(*arguments):  # once, since the tests resume many times
        if not models:
            models.append(honest_load(*arguments))
            monkeypatch.setattr(type(models[0]), "close", lambda _: None)
        return models[0]

    def embed(texts):
        return np.eye(2)[np.arange(len(texts)) % 2]

    monkeypatch.chdir(tmp_path)
    Path("template.txt").write_text("Note: {record}\nAnother:")
    Ledger.create(Budget.of(200, 1e-6), "book.db").close()
    run, honest = Run(tiny_folder), LedgerAccount.charge
    honest_load, models = run_models.load_language_model, []
    monkeypatch.setattr(LedgerAccount, "charge", charge)
    monkeypatch.setattr(run_models, "load_language_model", load)
    monkeypatch.setattr(run_models.Models, "embedder", staticmethod(embed))
    monkeypatch.setattr(run_models.Models, "anchors", lambda *_: np.eye(2))
    return run


def put_back(copy, name="out.private"):
    shutil.rmtree(name, ignore_errors=True)
    shutil.copytree(copy, name)


def lose_visible_files():
    for path in Path("out").glob("[!.]*"):
        path.unlink()


def assert_refused(run, cause="older cop|own ledger"):
    before = len(run.charges)
    with pytest.raises(ValueError, match=cause):
        run()
    assert len(run.charges) == before


@pytest.mark.parametrize("shape", SHAPES)
def test_no_state_from_before_a_charge_resumes_on_its_own_ledger(run, shape):
    run.options |= SHAPES[shape]
    with run.copied() as copies:
        run.stop(RunState, "keep")
        run.stop()
    latest, older = run.copy(), [copy for copy, seen in copies if seen < len(run.charges)]
    assert len(older) > 6
    lose_visible_files()
    for copy in older:
        put_back(copy)
        assert_refused(run)
    put_back(latest)
    assert run().receipt["complete"]


@pytest.mark.parametrize("ledger", [None, "book.db"])
def test_no_state_resumes_a_run_that_has_ended(run, ledger):
    run.options |= {**SHAPES["several"], "ledger": ledger}
    with run.copied() as copies:
        run()
    put_back(copies[0][0])
    assert_refused(run, "did not write")
    Path("out/synthetic.jsonl").unlink()
    assert_refused(run)
    shutil.rmtree("out")
    # With its own ledger, a state from before any charge is now a new run in an empty folder.
    for copy in [copy for copy, seen in copies if seen or ledger][::3]:
        put_back(copy)
        assert_refused(run)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_state_from_before_the_plan_cannot_plan_again(run, shape):
    run.options |= {**SHAPES[shape], "ledger": "book.db"}
    with run.copied() as copies:
        run.stop(RunState, "keep")
    shutil.rmtree("out")
    unplanned = [copy for copy, _ in copies if RunState.find(Path(copy)).journal.plan_name is None]
    assert len(unplanned) > 3
    for copy in unplanned:
        put_back(copy)
        assert_refused(run)


def test_of_two_plans_for_one_run_only_the_first_in_the_ledger_is_carried_out(run):
    run.options |= {**SHAPES["several"], "ledger": "book.db"}
    run.stop(MakePlan, "run")
    unplanned = run.copy()
    run.stop(LedgerRun, "settle_plan")
    first = run.copy()
    put_back(unplanned)
    run.stop(RunState, "keep")
    put_back(first)
    lose_visible_files()
    assert_refused(run, "another plan")


def test_a_plan_that_leaves_out_another_copy_s_charges_is_refused(run):
    run.options |= {**SHAPES["several"], "ledger": "book.db"}
    run.stop(Count, "run")
    uncounted = run.copy()
    run.stop(Models, "follow")  # with a plan that is not yet final
    planned = run.copy()
    put_back(uncounted)
    run.stop(Models, "follow")
    put_back(planned)
    assert_refused(run, "leaves out")


def test_an_older_state_leaves_each_cohort_only_what_the_user_s_ledger_does(run):
    run.options |= {**SHAPES["several"], "ledger": "book.db", "max_attempts": 2}
    run.stop(Output, "begin")
    older = run.copy()
    for _ in range(3):
        run.stop()
        put_back(older)
        shutil.rmtree("out")
    assert max(run.charges.count(cohort) for cohort in run.charges) == 2


@pytest.mark.parametrize("kept", ["out", "out.private"])
def test_a_user_s_ledger_that_lacks_a_cheaper_cohort_s_charges_is_refused(run, kept):
    def charge(account, *costs):
        shutil.copy("book.db", "older.db")
        honest(account, *costs)

    run.options |= {**SHAPES["several"], "ledger": "book.db"}
    run.stop(Output, "begin")
    state, honest = run.copy(), LedgerAccount.charge
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LedgerAccount, "charge", charge)
        run.stop()
    assert Ledger.open("older.db").spent() == Ledger.open("book.db").spent()
    shutil.copy("older.db", "book.db")
    lose_visible_files()
    put_back(state) if kept == "out" else shutil.rmtree("out")
    assert_refused(run)


def test_of_two_copies_at_work_in_one_folder_only_one_uses_its_noise(run):
    def overtaken(*arguments):
        patch.undo()
        run.options["state"] = twin
        run.stop()
        counts.append(len(run.charges))
        honest(*arguments)

    run.options |= SHAPES["several"]
    run.stop(Output, "begin")
    twin, honest, counts = run.copy(), Output.begin, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Output, "begin", overtaken)
        with pytest.raises(ValueError, match="older cop"):
            run()
    assert counts == [len(run.charges)]
    del run.options["state"]
    lose_visible_files()
    assert_refused(run)


def test_a_copy_that_is_overtaken_leaves_the_other_s_records_alone(run):
    def overtaken(*arguments):
        honest(*arguments)
        patch.undo()
        finished.append(run(state=twin))

    run.options |= SHAPES["several"]
    run.stop(Output, "begin")
    twin, honest, finished = run.copy(), Output.begin, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Output, "begin", overtaken)
        with pytest.raises(ValueError, match="older cop"):
            run()
    assert json.loads(Path("out/receipt.json").read_text()) == finished[0].receipt
    assert Path("out/synthetic.jsonl").read_text().count("\n") == 3
