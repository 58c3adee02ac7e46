import argparse

from hotpate.cli.options import Commands, add_command, add_json_flag, show
from hotpate.release.summary import describe_verdict
from hotpate.release.verification import verify


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "verify", "recompute a receipt's (ε, δ); exit 1 if wrong, 3 if unproven", run
    )
    parser.add_argument(
        "directory", metavar="DIR", help="the folder that a run wrote, or its receipt"
    )
    add_json_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    verdict = verify(arguments.directory)
    show(arguments, *describe_verdict(verdict))
    return 1 if verdict.problems else 3 if verdict.receipt.is_unproven else 0
