import argparse

from ..generation import generate
from ..output import FORMATS
from ..report import describe_receipt
from ..settings import DATA, MODEL, PRIVACY, PROMPT, SIZE
from .options import Commands, add_command, add_settings, given_settings


def register(commands: Commands) -> None:
    parser = add_command(commands, "generate", "write private synthetic text and a receipt", run)
    parser.usage = "hotpate generate DATA --epsilon E --describe TEXT --out DIR [options]"
    parser.add_argument(
        "data", metavar="DATA", help="a .csv .tsv .xlsx .json .jsonl .parquet or .txt"
    )
    parser.add_argument("--out", metavar="DIR", required=True, help="all of it is safe to publish")
    parser.add_argument("--ledger", metavar="FILE", help="charge the dataset's ledger")
    parser.add_argument(
        "--format", choices=FORMATS, default="jsonl", help="csv also writes synthetic.csv"
    )
    parser.add_argument("--resume", action="store_true", help="go on with the run in --out")
    parser.add_argument(
        "--state", metavar="DIR", help="private; for --resume (default: beside --out, OUT.private)"
    )
    parser.add_argument("--quiet", action="store_true", help="show no plan and no progress")
    add_settings(parser, (PRIVACY, SIZE, DATA, PROMPT, MODEL))


def run(arguments: argparse.Namespace) -> int:
    result = generate(
        arguments.data,
        out=arguments.out,
        ledger=arguments.ledger,
        format=arguments.format,
        resume=arguments.resume,
        state=arguments.state,
        quiet=arguments.quiet,
        **given_settings(arguments),
    )
    print(describe_receipt(result.receipt))
    if arguments.ledger is None and result.receipt["private"]:
        print("  another run on this data adds to the loss; --ledger keeps the total")
    print(f"Written to {arguments.out}")
    return 0
