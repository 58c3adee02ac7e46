"""What the commands share: flags made from the settings, and JSON output."""

import argparse
import json
from collections.abc import Callable, Collection
from dataclasses import MISSING, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..settings import FLAG, URLS, Settings, flag
from ..teachers.tables import read_text

if TYPE_CHECKING:
    Commands = argparse._SubParsersAction[Any]
else:
    Commands = Any


def add_command(
    commands: Commands, name: str, summary: str, run: Callable[[argparse.Namespace], int] | None
) -> argparse.ArgumentParser:
    # Abbreviations are off because a later flag would break the scripts that use them.
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary, allow_abbrev=False
    )
    parser.set_defaults(run=run)
    return parser


def add_settings(
    parser: argparse.ArgumentParser,
    groups: Collection[str],
    also: Collection[str] = (),
    show_defaults: bool = True,
) -> None:
    """Flags for the settings in `groups`, and for those named in `also`."""
    sections: dict[str, Any] = {group: parser.add_argument_group(group) for group in groups}
    for option in fields(Settings):
        section = sections.get(option.metadata["group"], parser if option.name in also else None)
        if section is None:
            continue
        kind, help = option.metadata["kind"], option.metadata["help"]
        if kind is FLAG:
            section.add_argument(flag(option.name), action="store_true", default=None, help=help)
            continue
        if show_defaults and option.default not in (None, MISSING):
            help += f" (default: {option.default})"
        parsers: dict[type[Any], Callable[[str], Any]] = {tuple: str, dict: json.loads}
        section.add_argument(
            flag(option.name),
            action="append" if kind is URLS else "store",
            type=parsers.get(kind.type, kind.type),
            choices=kind.choices,
            required=option.default is MISSING,
            help=help,
        )


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    values = {option.name: getattr(arguments, option.name, None) for option in fields(Settings)}
    if (labels := values["labels"]) is not None:
        values["labels"] = (
            [line for line in read_text(Path(labels[1:])).splitlines() if line.strip()]
            if labels.startswith("@")
            else labels.split(",")
        )
    return {name: value for name, value in values.items() if value is not None}


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def show(arguments: argparse.Namespace, facts: dict[str, Any], words: str) -> None:
    print(json.dumps(facts, indent=2, allow_nan=False) if arguments.json else words)
