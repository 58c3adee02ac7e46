import argparse

from hotpate.cli.options import Commands, add_command
from hotpate.planning.summary import counted
from hotpate.release.export import export
from hotpate.release.released import read_released


def register(commands: Commands) -> None:
    parser = add_command(commands, "export", "the records under your own column names", run)
    parser.epilog = (
        "It includes the records that expand has added. It exits 3 for an unfinished run."
    )
    add = parser.add_argument
    add("directory", metavar="DIR", help="the --out of a run")
    add("--to", metavar="FILE", required=True, help="a new .csv, .parquet or .jsonl")
    add("--with-source", action="store_true", help="add a column that says who wrote each record")


def run(arguments: argparse.Namespace) -> int:
    released = read_released(arguments.directory)
    count = export(released, arguments.to, arguments.with_source)
    print(f"Wrote {counted(count, 'record')} to {arguments.to}; share the receipt with them.")
    return 0 if released.receipt.complete else 3
