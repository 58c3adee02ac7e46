import argparse
from contextlib import closing

from hotpate.accounting.ledger import Ledger
from hotpate.cli.options import Commands, add_command, add_json_flag, show
from hotpate.config.groups import DEFAULT_DELTA
from hotpate.tools.ledgers import create_ledger, describe_ledger, find_ledger

_FILE = "the ledger, or the data file that has it by default"


def register(commands: Commands) -> None:
    parser = add_command(commands, "ledger", "a dataset's budget across runs", None)
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    init = add_command(actions, "init", "create a ledger", run_init)
    init.add_argument("file", metavar="FILE", help="the ledger to create")
    init.add_argument("--epsilon", type=float, required=True, help="for all runs together")
    init.add_argument("--delta", type=float, default=DEFAULT_DELTA, help="(default: 1e-6)")
    init.add_argument(
        "--delta-extra",
        type=float,
        help="the part of δ kept for between and sparse (default: a tenth)",
    )
    init.set_defaults(json=False)
    status = add_command(actions, "show", "what is spent, reserved and left", run_show)
    status.add_argument("file", metavar="FILE", help=_FILE)
    add_json_flag(status)
    release = add_command(actions, "release", "free what a stopped run has reserved", run_release)
    release.add_argument("file", metavar="FILE", help=_FILE)
    release.add_argument("number", metavar="RUN", type=int, help="its number in `ledger show`")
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
