import argparse
from pathlib import Path

from hotpate.cli.options import RUN_FOLDER, Commands, add_command, add_options, given_options
from hotpate.config.base import EXPAND
from hotpate.release.output import EXPANDED
from hotpate.tools.expansion import expand


def register(commands: Commands) -> None:
    summary = "write more records like those that a run released, at no cost in privacy"
    parser = add_command(commands, "expand", summary, run)
    parser.usage = "hotpate expand DIR --num-records K [options]"
    parser.epilog = (
        "The model, description and length default to those of the run; --temperature to 0.9, "
        "--min-p to 0.02, and --guidance to 1.5, or to 1 on a server. "
        "Without --template, --prompt-format defaults to plain."
    )
    parser.add_argument("directory", metavar="DIR", help=RUN_FOLDER)
    parser.add_argument(
        "--num-records", type=int, required=True, metavar="K", help="how many records to add"
    )
    add_options(parser, EXPAND, show_defaults=False)


def run(arguments: argparse.Namespace) -> int:
    written = expand(arguments.directory, **given_options(arguments))
    path = Path(arguments.directory) / EXPANDED
    print(f"Added {len(written):,} to {path}; the run's receipt covers them too.")
    return 0
