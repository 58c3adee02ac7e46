"""Creates, finds and describes ledgers, for the `ledger` commands."""

from contextlib import closing
from pathlib import Path
from typing import Any

from hotpate.accounting.budget import Budget
from hotpate.accounting.cost import Cost
from hotpate.accounting.ledger import Ledger
from hotpate.accounting.ledger_file import FORMAT_VERSION, PathLike
from hotpate.accounting.usage import used_by
from hotpate.config.kinds import DELTA, EPSILON, checked
from hotpate.errors import SettingsError
from hotpate.release.receipt import Amount, finite
from hotpate.run.default_ledger import DefaultLedger
from hotpate.teachers.data.files import READERS


def create_ledger(file: PathLike, epsilon: float, delta: float, delta_extra: float | None) -> None:
    epsilon = checked("epsilon", EPSILON, epsilon)
    delta = checked("delta", DELTA, delta)
    set_aside = delta / 10 if delta_extra is None else delta_extra
    if not 0 <= set_aside <= 0.9 * delta:
        raise SettingsError("--delta-extra must lie between 0 and nine tenths of --delta")
    Ledger.create(Budget.of(epsilon, delta, set_aside), file).close()


def find_ledger(file: PathLike) -> PathLike:
    """Returns the default ledger's path if `file` is a dataset, and otherwise `file` itself."""
    default = DefaultLedger.of(file)
    assert default is not None
    if default.path.exists():
        return default.path
    path = Path(file)
    if path.is_dir() or (path.exists() and READERS.keys() & {*map(str.lower, path.suffixes)}):
        raise SettingsError(
            f"{file} has no ledger of its own yet; its first run without --ledger or "
            "--no-ledger makes one"
        )
    return file


def describe_ledger(file: PathLike) -> tuple[dict[str, Any], str]:
    """Returns the ledger's status twice: as JSON values, and as text for a terminal."""
    with closing(Ledger.open(file := find_ledger(file))) as ledger:
        budget, runs, spent, room = ledger.budget, ledger.runs(), ledger.spent(), ledger.room()
    epsilon_spent, delta_spent = used_by(runs, budget)
    reserved = sum((run.reserved for run in runs), Cost())
    holders = [run.number for run in runs if run.reserved != Cost()]
    status = {
        "format_version": FORMAT_VERSION,
        "file": str(file),
        "epsilon": finite(budget.epsilon),
        "delta": budget.delta,
        "budget": Amount.of(budget.cap).as_dict(),
        "spent": Amount.of(spent).as_dict(),
        "reserved": Amount.of(reserved).as_dict(),
        "reserved_by": holders,
        "epsilon_spent": finite(epsilon_spent),
        "delta_spent": delta_spent,
        "epsilon_available": finite(room),
        "runs": [
            {
                "run": run.number,
                "unit": run.unit,
                "epsilon": finite(run.epsilon),
                "delta": run.delta,
                "spent": Amount.of(run.spent).as_dict(),
            }
            for run in runs
        ],
    }
    lines = [
        f"Ledger {file}: ε = {budget.epsilon:g}, δ = {budget.delta:g} for all runs",
        *(
            f"  run {run.number}: ε = {run.epsilon:g} for each {run.unit}, "
            f"spent ρ = {run.spent.rho:.4g}"
            + (f", reserves {run.reserved.rho:.4g} more" if run.number in holders else "")
            for run in runs
        ),
        f"  spent ρ = {spent.rho:.4g} of {budget.cap.rho:.4g}"
        + (f", and {reserved.rho:.4g} more is reserved" if holders else ""),
        f"  in all, the runs have used ε = {epsilon_spent:.3g} at δ = {delta_spent:g}",
        f"  the next run may ask for ε = {room:g}",
    ]
    return status, "\n".join(lines)
