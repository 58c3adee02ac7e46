import argparse
from contextlib import closing

from hotpate.accounting.ledger import Ledger
from hotpate.cli.options import Commands, add_command, add_json_flag, show
from hotpate.config.groups import DEFAULT_DELTA
from hotpate.tools.ledgers import create_ledger, describe_ledger, find_ledger

_FILE = "a ledger, or a data file that has a default ledger"


def register(commands: Commands) -> None:
    summary = "keep track of the privacy budget that all runs on a dataset spend together"
    parser = add_command(commands, "ledger", summary, None)
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    init = add_command(actions, "init", "create a ledger with a total budget", run_init)
    add = init.add_argument
    add("file", metavar="FILE", help="the path of the new ledger")
    add("--epsilon", type=float, required=True, metavar="X", help="the total ε for all runs")
    add(
        "--delta",
        type=float,
        default=DEFAULT_DELTA,
        metavar="X",
        help="the total δ for all runs (default: 1e-6)",
    )
    add(
        "--delta-extra",
        type=float,
        metavar="X",
        help="the part of δ to set aside for the aggregators between and sparse (default: a tenth)",
    )
    init.set_defaults(json=False)
    status = add_command(
        actions, "show", "show how much of the budget is spent, reserved and left", run_show
    )
    status.add_argument("file", metavar="FILE", help=_FILE)
    add_json_flag(status)
    release = add_command(
        actions, "release", "free the unspent budget that a stopped run still reserves", run_release
    )
    release.add_argument("file", metavar="FILE", help=_FILE)
    release.add_argument(
        "number", metavar="RUN", type=int, help="the run's number in `ledger show`"
    )
    release.set_defaults(json=False)


def run_init(arguments: argparse.Namespace) -> int:
    create_ledger(arguments.file, arguments.epsilon, arguments.delta, arguments.delta_extra)
    return run_show(arguments)


def run_release(arguments: argparse.Namespace) -> int:
    with closing(Ledger.open(find_ledger(arguments.file))) as ledger:
        ledger.release(arguments.number)
    return run_show(arguments)


def run_show(arguments: argparse.Namespace) -> int:
    show(arguments, *describe_ledger(arguments.file))
    return 0
