import argparse
from importlib.resources import as_file, files

from hotpate.cli.options import Commands, add_command
from hotpate.release.receipt import Receipt
from hotpate.release.summary import describe_receipt
from hotpate.run.generation import generate
from hotpate.terminal import printable

_THEMES = ("refill", "appointment", "results", "sleep")


def register(commands: Commands) -> None:
    parser = add_command(commands, "demo", "try hotpate on bundled fictional data", run)
    parser.add_argument("--out", metavar="DIR", help="a new folder for the records and the receipt")
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M",
        help="the language model, as a Hugging Face name or a folder "
        "(default: %(default)s, which is quick on a laptop)",
    )


def run(arguments: argparse.Namespace) -> int:
    bundled = files("hotpate") / "data"
    secrets = (bundled / "clinic_secrets.txt").read_text("utf-8").splitlines()
    print(
        f"The data: fictional messages to a clinic on {len(_THEMES)} themes. "
        f"{len(secrets)} of them hold a secret.\n"
        "The model is not told the themes: it learns them from private votes.\n",
        flush=True,
    )
    with as_file(bundled / "clinic_messages.csv") as data:
        result = generate(
            data,
            epsilon=8,
            describe="Messages from patients to a clinic",
            label_column="theme",
            labels=_THEMES,
            hide_labels=True,
            num_records=14,
            max_tokens=24,
            model=arguments.model,
            out=arguments.out,
            no_ledger=True,  # the data is fictional
        )
    print()
    for record in result.records:
        print(printable(f"{record['label']:>12}  {record['text']}"))
    written = "\n".join(result.texts).casefold()
    leaked = sum(secret.casefold() in written for secret in secrets)
    print(f"\nSecrets in the output: {leaked} of {len(secrets)}\n")
    print(describe_receipt(Receipt.from_dict(result.receipt)))
    return 0
