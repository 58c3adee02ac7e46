import argparse

from hotpate.cli.options import Commands, add_command
from hotpate.tools.sign_off import REPORT, write_report


def register(commands: Commands) -> None:
    parser = add_command(commands, "report", "a page for whoever approves sharing", run)
    parser.add_argument("directory", metavar="DIR", help="the --out of a run")
    parser.add_argument("--out", metavar="FILE", help=f"(default: DIR/{REPORT}, written anew)")


def run(arguments: argparse.Namespace) -> int:
    page = write_report(arguments.directory, arguments.out)
    print(f"Open {page}; it shows nothing but what the run released.")
    return 0
