import argparse

from hotpate.cli.options import (
    Commands,
    add_command,
    add_json_flag,
    add_options,
    given_options,
    show,
)
from hotpate.config.base import PLAN
from hotpate.run.forecast import forecast

_REWORDED = {
    "records": "roughly how many private records (or users) there are",
    "ledger": "check that the run fits in this ledger",
}


def register(commands: Commands) -> None:
    summary = "estimate how much text a budget buys, without reading data or loading a model"
    parser = add_command(commands, "plan", summary, run)
    parser.usage = "hotpate plan --records N --epsilon E [options]"
    add_json_flag(parser)
    add_options(parser, PLAN, reworded=_REWORDED)


def run(arguments: argparse.Namespace) -> int:
    options = given_options(arguments)
    ledger = options.pop("ledger", None)
    show(arguments, *forecast(options, ledger))
    return 0
