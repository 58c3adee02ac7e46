"""Turns the options that hotpate/config declares into a function's keywords."""

import inspect
import textwrap
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from hotpate.config.base import Command, Option
from hotpate.config.commands import options_of
from hotpate.cores import sharing_cores
from hotpate.errors import as_arguments, naming_arguments, unknown_option
from hotpate.planning.choice import AUTO
from hotpate.teachers.backends.loaded import Loaded

P = ParamSpec("P")
T = TypeVar("T")

_MAY_BE_LOADED = ("model", "tokenizer", "student_model", "student_tokenizer")


def public(command: Command | None = None) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Marks a function of the public interface. Its errors then name keywords instead of flags.

    The options of `command` replace `**options` in the function's signature, and are listed in its
    docstring. Any other keyword raises TypeError.
    """
    return lambda function: _with_options(function, options_of(command) if command else {})


def _with_options(function: Callable[P, T], options: dict[str, Option]) -> Callable[P, T]:
    signature = inspect.signature(function)
    parameters = {name: value for name, value in signature.parameters.items() if name != "options"}
    added = {name: option for name, option in options.items() if name not in parameters}
    for name, option in added.items():
        # "auto" is resolved before `Settings` is built, so the declared default is not the user's.
        default = AUTO if name == "aggregator" else option.default
        parameters[name] = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)

    @wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> T:
        for name in keywords.keys() - parameters.keys():
            raise unknown_option(f"hotpate.{function.__name__}", name, parameters)
        for name in keywords.keys() & _MAY_BE_LOADED:
            if hasattr(keywords[name], "name_or_path"):
                keywords[name] = Loaded(keywords[name])
        with naming_arguments(), sharing_cores():
            return function(*arguments, **keywords)

    shown: Any = checked
    shown.__signature__ = signature.replace(parameters=list(parameters.values()))
    if added:
        entries = (_docstring_entry(name, option) for name, option in added.items())
        shown.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *entries])
    return checked


def _docstring_entry(name: str, option: Option) -> str:
    entry = f"{name}: {option.python_help or as_arguments(option.help)}"
    return textwrap.fill(entry, 92, initial_indent=" " * 4, subsequent_indent=" " * 8)
