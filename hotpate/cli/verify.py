import argparse

from hotpate.cli.options import Commands, add_command, add_json_flag, show
from hotpate.release.summary import describe_verdict
from hotpate.release.verification import verify


def register(commands: Commands) -> None:
    summary = "recompute a run's (ε, δ) from its receipt, and check its records against their hash"
    parser = add_command(commands, "verify", summary, run)
    parser.epilog = (
        "The exit status is 1 if a check fails, and 3 if the run's engine leaves ε unproven."
    )
    parser.add_argument(
        "directory", metavar="DIR", help="the folder that a run wrote, or its receipt.json"
    )
    add_json_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    verdict = verify(arguments.directory)
    show(arguments, *describe_verdict(verdict))
    return 1 if verdict.problems else 3 if verdict.receipt.is_unproven else 0
