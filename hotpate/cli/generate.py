import argparse

from hotpate.cli.options import Commands, add_command, add_option, add_options, given_settings
from hotpate.config.settings import OPTIONS
from hotpate.release.output import FORMATS
from hotpate.release.receipt import Receipt
from hotpate.release.summary import describe_receipt
from hotpate.run.generation import generate
from hotpate.terminal import printable

_FIRST_JOB = (
    *("num_records", "max_tokens", "text_column", "label_column", "labels", "user_column"),
    *("unit", "model"),
)


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "generate", "write private synthetic text and a receipt", run, add_help=False
    )
    parser.usage = "hotpate generate DATA --epsilon E --describe TEXT --out DIR [options]"
    first = parser.add_argument_group("a first job")
    first.add_argument(
        "data",
        metavar="DATA",
        help="a .csv .tsv .xlsx .json .jsonl .parquet or .txt, or a folder of them",
    )
    add_option(first, "epsilon")
    add_option(first, "describe")
    first.add_argument(
        "--out", metavar="DIR", required=True, help="a new folder; all of it is safe to publish"
    )
    for name in _FIRST_JOB:
        add_option(first, name)
    first.add_argument("--resume", action="store_true", help="go on with the run in --out")

    add = parser.add_argument_group("files and messages").add_argument
    add("--ledger", metavar="FILE", help="charge this ledger, in place of the data file's own")
    add("--no-ledger", action="store_true", help="leave the run out of the data file's total")
    add("--format", choices=FORMATS, default="jsonl", help="csv also writes synthetic.csv")
    add("--state", metavar="DIR", help="private; for --resume (default: beside --out, OUT.private)")
    add("--quiet", action="store_true", help="show no plan and no progress")
    add("-h", "--help", action="help", help="show this help message and exit")
    add_options(parser, OPTIONS.keys() - {"epsilon", "describe", *_FIRST_JOB})


def run(arguments: argparse.Namespace) -> int:
    result = generate(
        arguments.data,
        out=arguments.out,
        ledger=arguments.ledger,
        no_ledger=arguments.no_ledger,
        format=arguments.format,
        resume=arguments.resume,
        state=arguments.state,
        quiet=arguments.quiet,
        **given_settings(arguments),
    )
    print(printable(describe_receipt(Receipt.from_dict(result.receipt))))
    print(f"Written to {arguments.out}")
    return 0
