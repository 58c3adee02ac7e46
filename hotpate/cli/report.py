import argparse

from hotpate.cli.options import RUN_FOLDER, Commands, add_command
from hotpate.tools.sign_off import REPORT, write_report


def register(commands: Commands) -> None:
    summary = "write a page that explains a run's guarantee to whoever must approve sharing it"
    parser = add_command(commands, "report", summary, run)
    parser.add_argument("directory", metavar="DIR", help=RUN_FOLDER)
    parser.add_argument(
        "--out",
        metavar="FILE",
        help=f"the HTML file to write (default: DIR/{REPORT}, which is overwritten)",
    )


def run(arguments: argparse.Namespace) -> int:
    page = write_report(arguments.directory, arguments.out)
    print(f"Open {page}; it shows nothing but what the run released.")
    return 0
