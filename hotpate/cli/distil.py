import argparse

from hotpate.cli.options import Commands, add_command, add_options, given_options
from hotpate.config.base import DISTIL
from hotpate.tools.distilling import STEPS, distil


def register(commands: Commands) -> None:
    summary = "train a small model to imitate a large one on public text, for --method prompt"
    parser = add_command(commands, "distil", summary, run)
    add = parser.add_argument
    add("model", metavar="MODEL", help="the large model, as a Hugging Face name or a folder")
    add("--public-text", metavar="FILE", required=True, help="a file of public text to train on")
    add("--out", metavar="DIR", required=True, help="a new folder for the small model")
    add("--layers", type=int, metavar="N", help="how many layers to keep (default: half)")
    add(
        "--steps",
        type=int,
        default=STEPS,
        metavar="N",
        help=f"how many training steps to take, each on 512 tokens (default: {STEPS})",
    )
    add_options(parser, DISTIL)


def run(arguments: argparse.Namespace) -> int:
    options = given_options(arguments)
    distil(out=arguments.out, layers=arguments.layers, steps=arguments.steps, **options)
    print(f"Written to {arguments.out}")
    return 0
