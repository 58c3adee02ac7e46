import argparse

from hotpate.cli.options import RUN_FOLDER, Commands, add_command
from hotpate.planning.summary import counted
from hotpate.release.export import export
from hotpate.release.released import read_released


def register(commands: Commands) -> None:
    summary = "save a run's records as a table, with your own column names"
    parser = add_command(commands, "export", summary, run)
    parser.epilog = (
        "Records that expand added are included. The exit status is 3 for an unfinished run."
    )
    add = parser.add_argument
    add("directory", metavar="DIR", help=RUN_FOLDER)
    add("--to", metavar="FILE", required=True, help="a new .csv, .parquet or .jsonl file")
    add(
        "--with-source",
        action="store_true",
        help="add a column that says whether the teachers or the student wrote each record",
    )


def run(arguments: argparse.Namespace) -> int:
    released = read_released(arguments.directory)
    count = export(released, arguments.to, arguments.with_source)
    print(f"Wrote {counted(count, 'record')} to {arguments.to}; share the receipt with them.")
    return 0 if released.receipt.complete else 3
