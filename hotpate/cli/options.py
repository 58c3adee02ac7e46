"""What the commands share: flags made from the settings, and JSON output."""

import argparse
import json
from collections.abc import Callable, Collection
from dataclasses import MISSING
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hotpate.config.engine import EngineOptions
from hotpate.config.kinds import FLAG, URLS, flag
from hotpate.config.settings import GROUPS, OPTIONS
from hotpate.planning.choice import AUTO
from hotpate.teachers.data.tables import read_text
from hotpate.terminal import printable

if TYPE_CHECKING:
    Commands = argparse._SubParsersAction[Any]
else:
    Commands = Any

# For the commands that load a model and read a file as `generate` does.
MODEL = (*EngineOptions.names(), "insecure_noise_seed")
FILE = ("text_column", "label_column", "encoding", "sheet", "no_header", "skip_rows", "no_quotes")


def add_command(
    commands: Commands,
    name: str,
    summary: str,
    run: Callable[[argparse.Namespace], int] | None,
    add_help: bool = True,
) -> argparse.ArgumentParser:
    # Abbreviations are off because a later flag would break the scripts that use them.
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary, allow_abbrev=False, add_help=add_help
    )
    parser.set_defaults(run=run)
    return parser


def add_options(
    parser: argparse.ArgumentParser, names: Collection[str], show_defaults: bool = True
) -> None:
    """Flags for the options in `names`, each under its group's heading."""
    for group in GROUPS:
        if own := [name for name in group.names() if name in names]:
            section = parser.add_argument_group(group.title)
            for name in own:
                add_option(section, name, show_defaults)


def add_option(section: Any, name: str, show_default: bool = True) -> None:
    option = OPTIONS[name]
    kind, help = option.metadata["kind"], option.metadata["help"]
    if kind is FLAG:
        section.add_argument(flag(name), action="store_true", default=None, help=help)
        return
    if show_default and name != "access" and option.default not in (None, MISSING):
        help += f" (default: {AUTO if name == 'aggregator' else option.default})"
    parsers: dict[Any, Callable[[str], Any]] = {int: int, float: float, dict: json.loads}
    section.add_argument(
        flag(name),
        action="append" if kind is URLS else "store",
        type=parsers.get(kind.type, str),
        choices=kind.choices,
        metavar=None if kind.choices else kind.metavar,
        required=option.default is MISSING,
        help=help,
    )


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    values = {name: getattr(arguments, name, None) for name in OPTIONS}
    if (labels := values["labels"]) is not None:
        values["labels"] = (
            [line for line in read_text(Path(labels[1:])).splitlines() if line.strip()]
            if labels.startswith("@")
            else labels.split(",")
        )
    if values["columns"] is not None:
        values["columns"] = values["columns"].split(",")
    return {name: value for name, value in values.items() if value is not None}


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def show(arguments: argparse.Namespace, facts: dict[str, Any], words: str) -> None:
    print(json.dumps(facts, indent=2, allow_nan=False) if arguments.json else printable(words))
