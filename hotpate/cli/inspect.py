import argparse

from hotpate.cli.options import (
    FILE,
    Commands,
    add_command,
    add_json_flag,
    add_options,
    given_settings,
    show,
)
from hotpate.config.groups import PromptOptions, SamplingOptions
from hotpate.config.shape import SHAPES
from hotpate.tools.inspection import inspect
from hotpate.tools.inspection_words import describe_inspection

_ALSO = (
    *("user_column", "unit", "labels", "layout", "pool_size", "max_tokens", "aggregator"),
    *("model", "tokenizer", "trust_remote_code"),
)


def register(commands: Commands) -> None:
    parser = add_command(commands, "inspect", "how a file is read; for the owner's eyes", run)
    parser.add_argument("data", metavar="DATA")
    add_json_flag(parser)
    add_options(parser, (*FILE, *PromptOptions.names(), *SamplingOptions.names(), *SHAPES, *_ALSO))


def run(arguments: argparse.Namespace) -> int:
    facts = inspect(arguments.data, given_settings(arguments))
    show(arguments, facts, describe_inspection(facts))
    return 0
