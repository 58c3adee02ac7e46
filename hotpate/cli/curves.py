import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hotpate.cli.options import Commands, add_command, add_options, given_options
from hotpate.config.base import CURVES
from hotpate.tools.curves.api import EPSILONS, TASKS, curves

_ARGUMENTS = (
    *("data", "probs", "task", "out", "save_probs", "draws", "thresholds", "epsilons", "length"),
    *("population", "prefixes", "common", "aggregators"),
)
_REWORDED = {
    "teachers": "how many teachers vote (default: up to 256, or 10,000 ideal ones)",
    "delta": "the δ that goes with every ε (default: 1e-6)",
    "seed": "the seed for the simulated votes (default: 0)",
    "layout": "one more person adds a teacher if solo, and changes one if pooled "
    "(default: solo, or pooled with --probs)",
}


def _list_of(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def comma_separated(text: str) -> list[Any]:
        return [kind(item) for item in text.split(",")]

    return comma_separated


def register(commands: Commands) -> None:
    summary = "plot how much of the teachers' diversity a noisy vote keeps, in Hot and classic PATE"
    parser = add_command(commands, "curves", summary, run)
    parser.usage = "hotpate curves (DATA --describe TEXT | --probs FILE | --task NAME) --out DIR"
    add = parser.add_argument
    add(
        "data",
        metavar="DATA",
        nargs="?",
        help="records to prompt the model with; the plots are not differentially private",
    )
    add(
        "--probs",
        metavar="FILE.npy",
        help="the teachers' probabilities, as [teachers, classes] or [teachers, queries, classes]",
    )
    add(
        "--task",
        choices=TASKS,
        help="a built-in task, run on --model if that is given and otherwise on ideal teachers",
    )
    add("--out", metavar="DIR", required=True, help="a folder for the tables, plots and page")
    add(
        "--save-probs",
        metavar="FILE.npy",
        help="save the teachers' probabilities, to reuse them with --probs",
    )
    add(
        "--draws",
        type=int,
        metavar="N",
        help="how many votes to simulate at each prefix "
        "(default: 1,000 in all, and at least 200 at each)",
    )
    add(
        "--thresholds",
        type=_list_of(int),
        metavar="T,T",
        help="the vote counts at which to measure (default: a range from 1 to all teachers)",
    )
    defaults = ",".join(map(str, EPSILONS))
    add(
        "--epsilons",
        type=_list_of(float),
        metavar="E,E",
        help=f"the privacy budgets at which to measure (default: {defaults})",
    )
    add(
        "--length",
        type=int,
        metavar="N",
        help="the length, in tokens, of the text whose fidelity is measured (default: 1,000)",
    )
    add(
        "--population",
        type=int,
        metavar="N",
        help="also compare hot and cold with teachers that are sampled from N in all "
        "(default: as many as DATA holds)",
    )
    add(
        "--prefix",
        dest="prefixes",
        action="append",
        metavar="TEXT",
        help="the beginning of a record, after which the teachers vote; may be repeated "
        "(default: the beginnings of one sampled record)",
    )
    add(
        "--common",
        type=int,
        metavar="N",
        help="with planet-z, how many numbers all teachers know (default: 20)",
    )
    add(
        "--aggregator",
        action="append",
        metavar="NAME",
        help="also plot this aggregator: blend, or your own as module:Class; may be repeated",
    )
    add(
        "--aggregators",
        type=_list_of(str),
        metavar="A,B",
        help="plot only these aggregators, each with coordinated and with independent votes",
    )
    add_options(parser, CURVES, reworded=_REWORDED)


def run(arguments: argparse.Namespace) -> int:
    given = {name: value for name in _ARGUMENTS if (value := getattr(arguments, name)) is not None}
    result = curves(**given, **given_options(arguments))
    print(f"Open {Path(arguments.out) / 'curves.html'}")
    if result.is_from_private_data:
        print("These files are PRIVATE DATA: they come from exact votes. Do not share them.")
    return 0
