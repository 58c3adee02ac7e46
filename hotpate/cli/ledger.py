import argparse
from contextlib import closing

from ..accounting.budget import Budget
from ..accounting.ledger import FORMAT_VERSION, Ledger
from ..errors import SettingsError
from ..receipt import cost_fields, finite
from ..settings import DEFAULT_DELTA, DELTA, EPSILON, checked
from .options import Commands, add_command, add_json_flag, show


def register(commands: Commands) -> None:
    parser = add_command(commands, "ledger", "a dataset's budget across runs", None)
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    init = add_command(actions, "init", "create a ledger", run_init)
    init.add_argument("file", metavar="FILE")
    init.add_argument("--epsilon", type=float, required=True, help="for all runs together")
    init.add_argument("--delta", type=float, default=DEFAULT_DELTA, help="(default: 1e-6)")
    init.add_argument(
        "--delta-extra",
        type=float,
        help="the part of δ kept for between and sparse (default: a tenth)",
    )
    init.set_defaults(json=False)
    status = add_command(actions, "show", "what is spent and what is left", run_show)
    status.add_argument("file", metavar="FILE")
    add_json_flag(status)


def run_init(arguments: argparse.Namespace) -> int:
    epsilon = checked("epsilon", EPSILON, arguments.epsilon)
    delta = checked("delta", DELTA, arguments.delta)
    set_aside = delta / 10 if arguments.delta_extra is None else arguments.delta_extra
    if not 0 <= set_aside <= 0.9 * delta:
        raise SettingsError("--delta-extra must lie between 0 and nine tenths of --delta")
    Ledger.create(Budget.of(epsilon, delta, set_aside), arguments.file).close()
    return run_show(arguments)


def run_show(arguments: argparse.Namespace) -> int:
    with closing(Ledger.open(arguments.file)) as ledger:
        budget, runs, spent, room = ledger.budget, ledger.runs(), ledger.spent(), ledger.room()
    facts = {
        "format_version": FORMAT_VERSION,
        "epsilon": finite(budget.epsilon),
        "delta": budget.delta,
        "budget": cost_fields(budget.cap),
        "spent": cost_fields(spent),
        "epsilon_spent": finite(budget.epsilon_for(spent.rho)),
        "epsilon_available": finite(room),
        "runs": [
            {
                "run": run.number,
                "unit": run.unit,
                "epsilon": finite(run.epsilon),
                "delta": run.delta,
                "spent": cost_fields(run.spent),
            }
            for run in runs
        ],
    }
    lines = [
        f"Ledger {arguments.file}: ε = {budget.epsilon:g}, δ = {budget.delta:g} for all runs",
        *(
            f"  run {run.number}: ε = {run.epsilon:g} for each {run.unit}, "
            f"spent ρ = {run.spent.rho:.4g}"
            for run in runs
        ),
        f"  spent ρ = {spent.rho:.4g} of {budget.cap.rho:.4g}",
        f"  the next run may ask for ε = {room:g}",
    ]
    show(arguments, facts, "\n".join(lines))
    return 0
