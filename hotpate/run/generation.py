"""A whole run, from data to records and a receipt."""

import json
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
from hotpate.release.folders import state_folder
from hotpate.release.output import Output
from hotpate.release.verification import verify
from hotpate.run.entry import Entry
from hotpate.run.result import Result
from hotpate.run.resuming import Terms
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
    output, folder, progress = (
        Output(out, format),
        state_folder(out, state),
        Progress(quiet, listener),
    )

    with ExitStack() as opened:
        if kept := RunState.find(folder):
            opened.callback(kept.close)
            if not resume:
                raise SettingsError(
                    f"a run into {out} is unfinished; pass --resume, choose another --out, "
                    f"or give it up by removing both {out} and {folder}"
                    + " (hotpate ledger release then frees its budget)"
                    * kept.facts.has_ledger
                )
            terms = Terms.continued(kept.facts, settings, given)
            if "aggregator" in kept.facts.given or terms.settings.aggregation.name == "blend":
                blend = None
            output.check_holds_only(kept.lines())
            if out is not None and (last := output.earlier_receipt()) and last.complete:
                Entry(kept, ledger, terms.budget, output).tidy_up(last)
                return _finished(Path(out))
        elif out is not None and resume and (last := output.earlier_receipt()) and last.complete:
            return _finished(Path(out))
        else:
            output.check_unused(f", or bring back its state, {folder}" * resume)
            terms = new_terms(settings, ledger)
            if choice.reason:
                progress.say(choice.reason)
        if terms.settings.engine.url:
            progress.say(HOST_NOTICE)
        noise = noise or Noise(terms.settings.privacy.insecure_noise_seed)
        stages = Stages(terms, output, ledger, progress, noise, opened)
        inputs = stages.open_inputs(data, kept, needs_fingerprint=folder is not None)
        kept = kept or stages.begin(folder, inputs, given)
        write = stages.plan(inputs, kept, blend, is_free and "method" not in kept.facts.given)
        for warning in (opening := [*kept.facts.warnings]):
            warnings.warn(warning, stacklevel=4)
        receipt = write(output)
        records = [json.loads(line) for line in kept.lines()]
    Entry(kept, ledger, terms.budget, output).end()
    for warning in receipt.warnings[len(opening) :]:
        warnings.warn(warning, stacklevel=4)
    return Result(records, json.loads(json.dumps(receipt.as_dict())), output.directory)


def _finished(out: Path) -> Result:
    if problems := verify(out).problems:
        raise SettingsError(f"the run in {out} is over, but {problems[0]}; restore it from a copy")
    warnings.warn(
        f"the run in {out} was already complete, and is left as it is; "
        "its data and settings were not compared with these",
        stacklevel=5,
    )
    return Result._in(out)
