"""One function for each command."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from hotpate.accounting.ledger_file import PathLike
from hotpate.api.options import Evaluating, Expanding, Generating, Inspecting, Planning
from hotpate.api.signatures import public
from hotpate.config.groups import DEFAULT_DELTA
from hotpate.release import export as exporting
from hotpate.release import verification
from hotpate.release.output import RECEIPT, SYNTHETIC
from hotpate.release.released import read_released
from hotpate.release.summary import describe_verdict
from hotpate.run import generation
from hotpate.run.forecast import forecast
from hotpate.run.result import Result
from hotpate.student import expansion
from hotpate.teachers.data.records import Data
from hotpate.terminal import printable
from hotpate.tools import distilling, inspection, ledgers, sign_off
from hotpate.tools.evaluation import files as evaluation
from hotpate.tools.inspection_words import describe_inspection


class Summary(dict[str, Any]):
    """What a command's --json prints. It shows itself in the command's words."""

    def __init__(self, facts: dict[str, Any], words: str) -> None:
        super().__init__(facts)
        self._words = words

    def __repr__(self) -> str:
        return printable(self._words)

    def __bool__(self) -> bool:
        """So that `assert verify(run)` means what it says."""
        return bool(self.get("valid", True)) and not self.get("unproven")


@contextmanager
def _folder(run: Result | PathLike) -> Iterator[PathLike]:
    if not isinstance(run, Result):
        yield run
    elif run.directory is not None:
        yield run.directory
    else:
        with TemporaryDirectory() as folder:
            lines = "".join(json.dumps(record) + "\n" for record in run.records)
            Path(folder, SYNTHETIC).write_bytes(lines.encode())
            Path(folder, RECEIPT).write_text(json.dumps(run.receipt))
            yield folder


@public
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
    progress: Callable[[str, float], object] | None = None,
    **options: Unpack[Generating],
) -> Result:
    """Write synthetic texts that resemble `data` and are (ε, δ)-differentially private.

    Args:
        data: a file or a folder; a table from pandas, polars, Arrow or datasets; a dict of lists;
            or a list of texts, dicts, dataclasses or named tuples.
        epsilon: the budget of this run.
        describe: what the texts are, in a few public words, such as "Support messages".
        out: a new or empty folder for synthetic.jsonl and receipt.json.
        ledger: a file made by `create_ledger`, which adds up a dataset's runs. Data that is read
            from a path has one by default, with a total of ε = 10.
        no_ledger: leave this run out of that default ledger.
        format: "csv" also writes synthetic.csv, for spreadsheets.
        resume: go on with the run in `out`, if one has begun. Data and settings must be the same.
        state: a private folder for what `resume` needs. The default is `out` with ".private" added.
        quiet: do not print the plan and the progress to standard error.
        progress: is called with a stage's name and the share of it that is done.

    Returns:
        The records and the receipt, which are both safe to publish.

    Raises:
        ValueError: for bad data or settings, and for a budget too small to write a record.
        TypeError: for an unknown option.
        RuntimeError: if an engine or a server fails.
        KeyboardInterrupt: without `out`, this or any other error has the records so far in its
            attribute `result`, and names a temporary folder that holds them too.
    """
    return generation.generate(
        data,
        epsilon=epsilon,
        describe=describe,
        out=out,
        ledger=ledger,
        no_ledger=no_ledger,
        format=format,
        resume=resume,
        state=state,
        quiet=quiet,
        listener=progress,
        **options,
    )


@public
def plan(
    *, records: int, epsilon: float, ledger: PathLike | None = None, **options: Unpack[Planning]
) -> Summary:
    """What `epsilon` buys from about so many private `records`. It reads no data.

    With a `ledger`, it also checks that the run fits.
    """
    return Summary(*forecast({"records": records, "epsilon": epsilon, **options}, ledger))


@public
def inspect(data: Data, **options: Unpack[Inspecting]) -> Summary:
    """How `data` is read, and what teachers would see. It holds private data."""
    facts = inspection.inspect(data, dict(options))
    return Summary(facts, describe_inspection(facts))


@public
def load(directory: PathLike) -> Result:
    """The run that is in `directory`. It is refused unless it verifies."""
    read_released(directory)
    return Result._in(Path(directory))


@public
def verify(run: Result | PathLike) -> Summary:
    """Recompute the (ε, δ) of a result, a run's folder or a receipt's file.

    The answer is false if the check fails, or if the run's engine leaves ε unproven.
    """
    with _folder(run) as folder:
        return Summary(*describe_verdict(verification.verify(folder)))


@public
def evaluate(
    run: Result | PathLike,
    real: Data,
    *,
    private: Data | None = None,
    real_is_public: bool = False,
    out: PathLike | None = None,
    quiet: bool = False,
    **options: Unpack[Evaluating],
) -> Summary:
    """Score a run beside real text and beside no data. The figures are private data.

    Args:
        run: a result, or a run's folder.
        real: real records that the run did not read.
        private: the run's own data, to look for copies of it.
        real_is_public: do not mark the figures as private.
        out: a folder for a page with plots and samples.
        quiet: show no progress.
    """
    with _folder(run) as folder:
        found = evaluation.evaluate(
            folder,
            real,
            private,
            out=None if out is None else Path(out),
            may_replace=False,
            real_is_public=real_is_public,
            quiet=quiet,
            given=dict(options),
        )
    return Summary(*found)


@public
def expand(
    run: Result | PathLike, num_records: int, *, quiet: bool = False, **options: Unpack[Expanding]
) -> list[dict[str, Any]]:
    """More records from a run's own, at no cost. A run's folder keeps them in expanded.jsonl."""
    with _folder(run) as folder:
        return expansion.expand(folder, num_records, quiet, **options)


@public
def export(run: Result | PathLike, to: PathLike, *, with_source: bool = False) -> int:
    """Write a run's records, and any expanded ones, to a new .csv, .parquet or .jsonl file.

    The columns have your own names, and `with_source` adds who wrote each record. It returns the
    number of records.
    """
    with _folder(run) as folder:
        return exporting.export(read_released(folder), to, with_source)


@public
def report(run: Result | PathLike, out: PathLike | None = None) -> Path:
    """Write a page that is safe to share, to `out` or into the run's folder. Returns its path."""
    if isinstance(run, Result) and run.directory is None and out is None:
        raise ValueError("this run has no folder; give `out`, a file for the page")
    with _folder(run) as folder:
        return sign_off.write_report(folder, out)


@public
def distil(
    model: PathLike,
    *,
    public_text: PathLike,
    out: PathLike,
    layers: int | None = None,
    steps: int = distilling.STEPS,
    device: str = "auto",
    trust_remote_code: bool = False,
    quiet: bool = False,
) -> None:
    """Save to `out` a model with fewer `layers`, taught to follow `model` on a public text file."""
    engine = {"model": model, "device": device, "trust_remote_code": trust_remote_code}
    distilling.distil(out, layers, steps, quiet, public_text, **engine)


@public
def create_ledger(
    file: PathLike, epsilon: float, delta: float = DEFAULT_DELTA, delta_extra: float | None = None
) -> Summary:
    """A new ledger, whose `epsilon` and `delta` cover all the runs on one dataset.

    `delta_extra` is the part of δ that is kept for `between` and `sparse`; by default a tenth.
    """
    ledgers.create_ledger(file, epsilon, delta, delta_extra)
    return open_ledger(file)


@public
def open_ledger(file: PathLike) -> Summary:
    """What a ledger has spent, reserved and left, as of now. `file` may be the data's own path."""
    return Summary(*ledgers.describe_ledger(file))
