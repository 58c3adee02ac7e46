"""Makes a function's options show in its signature and in help(), and checks their names."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar, get_args, get_type_hints

from hotpate.config.settings import OPTIONS
from hotpate.cores import sharing_cores
from hotpate.errors import as_arguments, naming_arguments, unknown_option
from hotpate.planning.choice import AUTO
from hotpate.teachers.backends.loaded import Loaded

P = ParamSpec("P")
T = TypeVar("T")

_MAY_BE_LOADED = ("model", "tokenizer", "student_model", "student_tokenizer")


def public(function: Callable[P, T]) -> Callable[P, T]:
    """For one whose `**options`, if it has them, are typed with Unpack."""
    signature = inspect.signature(function)
    parameters = dict(signature.parameters)
    rest = parameters.pop("options", None)
    kinds = get_type_hints(get_args(rest.annotation)[0]) if rest else {}
    names = [name for name in OPTIONS if name in kinds]
    for name in names:
        default = AUTO if name == "aggregator" else OPTIONS[name].default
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
    if names:
        lines = (f"    {name}: {_help(name)}" for name in names)
        shown.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *lines])
    return checked


def _help(name: str) -> str:
    own = {
        "labels": "the public labels, as a list",
        "model": "a hub name, a folder, or a loaded transformers model, which is copied",
        "schema": "a JSON Schema, as a file, a dict or a Pydantic model",
        "template": "your own prompt, as a file or as a text that holds {record}",
    }
    return own.get(name) or as_arguments(OPTIONS[name].metadata["help"])
