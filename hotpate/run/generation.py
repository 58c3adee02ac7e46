"""A whole run, from data to records and a receipt."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hotpate.accounting.ledger_file import PathLike
from hotpate.config.settings import Settings
from hotpate.decoding.progress import Listener, Progress
from hotpate.decoding.servers import with_access
from hotpate.errors import SettingsError
from hotpate.mechanisms.noise import Noise
from hotpate.planning.choice import AUTO, choose_aggregator
from hotpate.planning.training import may_train
from hotpate.release.folders import check_apart, state_folder
from hotpate.release.output import Output
from hotpate.run.default_ledger import DefaultLedger
from hotpate.run.entry import Entry
from hotpate.run.finished import check_finished
from hotpate.run.result import Result, rescue
from hotpate.run.resuming import Terms, changed
from hotpate.run.stages import Stages, new_terms
from hotpate.run.state import RunState
from hotpate.teachers.backends.http.traffic import HOST_NOTICE
from hotpate.teachers.data.records import Data


def generate(
    data: Data,
    *,
    epsilon: float,
    describe: str | None = None,
    out: PathLike | None = None,
    ledger: PathLike | None = None,
    no_ledger: bool = False,
    format: str = "jsonl",
    resume: bool = False,
    state: PathLike | None = None,
    quiet: bool = False,
    listener: Listener | None = None,
    noise: Noise | None = None,
    **options: Any,
) -> Result:
    """`hotpate.generate` says what it takes. Its errors name flags.

    `noise` is the source of all secret randomness, which the replay test records and forces.
    """
    given = with_access({"epsilon": epsilon, "describe": describe, **options})
    choice, is_free = choose_aggregator(given), may_train(given)
    settings = Settings.of(**choice.options)
    for name in ("aggregator", "method"):
        if given.get(name) == AUTO:  # a resumed run keeps what was chosen
            del given[name]
    settings.check_for_generation()
    blend = settings.with_aggregator("blend", given) if choice.is_open else None
    if out is None and (resume or state is not None or format != "jsonl"):
        raise SettingsError("resume, state and format need out, a folder for the results")
    if ledger is not None and no_ledger:
        raise SettingsError("--ledger and --no-ledger contradict each other; give one")
    check_apart(out, data)
    output, folder, progress = (
        Output(out, format),
        state_folder(out, state),
        Progress(quiet, listener),
    )

    with ExitStack() as opened:
        if kept := RunState.find(folder):
            opened.callback(kept.close)
        default = None if ledger is not None else _default_ledger(data, settings, kept, no_ledger)
        ledger = default.path if default else ledger
        if kept:
            if not resume:
                raise SettingsError(
                    f"a run into {out} is unfinished; pass --resume, choose another --out, "
                    f"or give it up by removing both {out} and {folder}"
                    + f" (hotpate ledger release {ledger or 'FILE'} RUN then frees its budget)"
                    * kept.facts.has_ledger
                )
            terms = Terms.continued(kept.facts, settings, given)
            if "aggregator" in kept.facts.given or terms.settings.aggregation.name == "blend":
                blend = None
            output.check_holds_only(kept.lines())
            if out is not None and (last := output.earlier_receipt()) and last.complete:
                Entry(kept, ledger, terms.budget, output).tidy_up(last)
                return _finished(Path(out), data, settings, given)
        elif out is not None and resume and (last := output.earlier_receipt()) and last.complete:
            return _finished(Path(out), data, settings, given)
        else:
            output.check_unused(f", or bring back its state, {folder}" * resume)
            terms = new_terms(settings, ledger, default)
            if choice.reason:
                progress.say(choice.reason)
        if terms.settings.engine.url:
            progress.say(HOST_NOTICE)
        noise = noise or Noise(terms.settings.privacy.insecure_noise_seed)
        stages = Stages(terms, output, ledger, default, progress, noise, opened)
        inputs = stages.open_inputs(data, kept, needs_fingerprint=folder is not None)
        kept = kept or stages.begin(folder, inputs, given)
        write = stages.plan(inputs, kept, blend, is_free and "method" not in kept.facts.given)
        for warning in (opening := [*kept.facts.warnings]):
            warnings.warn(warning, stacklevel=4)
        try:
            receipt = write(output)
        except BaseException as error:
            if out is None and output.last:
                rescue(error, *output.last)
            raise
        result = Result._of(kept.lines(), receipt, output.directory)
    Entry(kept, ledger, terms.budget, output).end()
    for warning in receipt.warnings[len(opening) :]:
        warnings.warn(warning, stacklevel=4)
    return _with_records(result)


def _finished(out: Path, data: Data, settings: Settings, given: dict[str, Any]) -> Result:
    check_finished(out, data, settings, given)
    return _with_records(Result._in(out))


def _with_records(result: Result) -> Result:
    if not result.records:
        cause = result.receipt["warnings"][-1].partition(": ")[2]
        raise SettingsError(f"the run wrote no record: {cause}")
    return result


def _default_ledger(
    data: Data, settings: Settings, kept: RunState | None, no_ledger: bool
) -> DefaultLedger | None:
    """A resumed run keeps to what it began with, even if its data has moved."""
    if kept is None:
        return DefaultLedger.of(data) if settings.privacy.is_private and not no_ledger else None
    if kept.facts.default_ledger and no_ledger:
        raise changed("--no-ledger")
    return DefaultLedger(kept.facts.default_ledger) if kept.facts.default_ledger else None
