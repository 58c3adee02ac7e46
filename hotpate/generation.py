"""A whole run, from data to records and a receipt."""

import json
import warnings
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .accounting.ledger import Run
from .budgeting import open_ledger, open_run
from .errors import SettingsError
from .folders import PathLike, state_folder
from .job import Job
from .language_model import load_language_model, templates_by_label
from .noise import Noise
from .output import RECEIPT, SYNTHETIC, Output
from .planning import Plan
from .progress import Progress
from .reading import read_units
from .receipt import opening_warnings
from .report import describe_plan
from .resuming import (
    changed,
    continued,
    fingerprint,
    opening_facts,
    plan_facts,
    refuse_older_copy,
    stored_plan,
)
from .run_state import RunState
from .settings import Settings
from .sizing import Embed, clustered, counted_plan, refuse_if_hopeless
from .teachers.records import Data
from .verification import verify


@dataclass(frozen=True)
class Result:
    """What a run released. `records` are the lines of synthetic.jsonl."""

    records: list[dict[str, Any]]
    receipt: dict[str, Any]

    @property
    def texts(self) -> list[str]:
        return [record["text"] for record in self.records]


def generate(
    data: Data,
    *,
    epsilon: float,
    describe: str | None = None,
    out: PathLike | None = None,
    ledger: PathLike | None = None,
    format: str = "jsonl",
    resume: bool = False,
    state: PathLike | None = None,
    quiet: bool = False,
    **options: Any,
) -> Result:
    """Write synthetic texts that resemble `data` and are (ε, δ)-differentially private.

    Args:
        data: a file's path, a pandas DataFrame, or a list of texts or of dicts.
        epsilon: the budget of this run.
        describe: what the texts are, in a few public words, such as "Support messages".
        out: a folder for synthetic.jsonl and receipt.json. Without it nothing is written.
        ledger: a file made by `hotpate ledger init`, which adds up a dataset's runs.
        format: "csv" also writes synthetic.csv, for spreadsheets.
        resume: go on with the run in `out`, if one has begun. Data and settings must be the same.
        state: a private folder for what `resume` needs. The default is `out` with ".private" added.
        quiet: do not print the plan and the progress to standard error.
        options: any other flag of `hotpate generate --help`, with underscores, such as
            `num_records=20` or `labels=["a", "b"]`. An unknown one is a TypeError.

    Raises:
        ValueError: for bad data or settings, and for a budget too small to write a record.
    """
    given = {"epsilon": epsilon, "describe": describe, **options}
    settings = Settings(**given)
    settings.check_for_generation()
    if out is None and (resume or state is not None or format != "jsonl"):
        raise SettingsError("resume, state and format need out, a folder for the results")
    output, folder, progress = Output(out, format), state_folder(out, state), Progress(quiet)
    noise = Noise(settings.insecure_noise_seed)

    with ExitStack() as opened:
        # Everything that can be refused comes before the first charge.
        if kept := RunState.find(folder):
            opened.callback(kept.close)
            if not resume:
                raise SettingsError(
                    f"a run into {out} is unfinished; pass --resume, choose another --out, "
                    f"or give it up by removing both {out} and {folder}"
                )
            settings, templates, budget = continued(kept, settings, given)
            output.check_holds_only(kept.lines())
        elif out is not None and resume and output.earlier_receipt().get("complete"):
            return _finished(Path(out))
        else:
            output.check_unused(f", or bring back its state, {folder}" * resume)
            templates = templates_by_label(settings)
            book, budget = open_ledger(settings, ledger, settings.ledger_unit)
            book.close()
            refuse_if_hopeless(settings, budget)
        key = kept.key if kept else noise.key()
        units = read_units(data, settings, key)
        data_print = None if folder is None else fingerprint(units, key)
        if kept and kept["data"] != data_print:
            raise changed("the data")
        model = opened.enter_context(closing(load_language_model(settings, templates)))
        if kept and kept["model"] != model.name:
            raise changed("the model")
        embed = _embedder(settings) if settings.clusters else None
        if not kept:
            kept = opened.enter_context(closing(RunState.create(folder)))
            facts = opening_facts(settings, given, templates, budget, has_ledger=ledger is not None)
            kept.update(**facts, key=key.hex(), data=data_print, model=model.name)
            _claim(output, kept)

        run = opened.enter_context(open_run(kept, ledger, budget, settings.ledger_unit))
        refuse_older_copy(kept, run, output.earlier_receipt())
        if embed is not None:
            units = clustered(units, settings, embed, kept, run, noise)
        if "plan" not in kept:
            _keep_plan(counted_plan(settings, units, run, noise), kept, run, output)
        plan = stored_plan(kept["plan"], settings, budget)
        progress.say(describe_plan(plan))
        kept.update(warnings=[*dict.fromkeys([*kept["warnings"], *opening_warnings(plan, model)])])
        for warning in kept["warnings"]:
            warnings.warn(warning, stacklevel=2)
        receipt = Job(plan, model, run, kept, noise, progress).write(units, output)
        records = [json.loads(line) for line in kept.lines()]
    kept.remove()
    for warning in receipt["warnings"][len(kept["warnings"]) :]:
        warnings.warn(warning, stacklevel=2)
    return Result(records, receipt)


def _claim(output: Output, state: RunState) -> None:
    try:
        output.claim()
    except SettingsError:
        state.remove()
        raise


def _keep_plan(plan: Plan, state: RunState, run: Run, output: Output) -> None:
    """A run that is refused leaves nothing behind but its charges in the user's ledger."""
    if plan.refusal:
        run.ledger.close()
        output.release()
        state.remove()
    state.update(plan=plan_facts(plan.feasible()))


def _embedder(settings: Settings) -> Embed:
    from .teachers.backends.embedder import Embedder  # imports torch

    return Embedder(settings.embedder, settings.device)


def _finished(out: Path) -> Result:
    if problems := verify(out).problems:
        raise SettingsError(f"the run in {out} is over, but {problems[0]}; restore it from a copy")
    warnings.warn(
        f"the run in {out} was already complete, and is left as it is; "
        "its data and settings were not compared with these",
        stacklevel=3,
    )
    records = [json.loads(line) for line in (out / SYNTHETIC).read_bytes().splitlines()]
    return Result(records, json.loads((out / RECEIPT).read_bytes()))
