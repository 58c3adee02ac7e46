"""Finds aggregators by name. One from outside hotpate is named `module:Class`."""

import inspect
import json
import pkgutil
from dataclasses import asdict
from typing import Any

from hotpate.errors import SettingsError
from hotpate.mechanisms.aggregators import AGGREGATORS
from hotpate.mechanisms.protocol import Mechanism


def find_aggregator(given: object) -> type[Mechanism]:
    """The class for a name or class that the user gave.

    This imports `module:Class`, so never pass a name that was read from a receipt or another file.
    """
    if isinstance(given, str) and ":" in given:
        try:
            given = pkgutil.resolve_name(given)
        except (AttributeError, ImportError, ValueError) as error:
            raise SettingsError(
                f"cannot import the aggregator {given} ({error}); "
                "install its module, or put its folder on PYTHONPATH"
            ) from error
    kind = AGGREGATORS.get(given) if isinstance(given, str) else given
    if not (isinstance(kind, type) and issubclass(kind, Mechanism)):
        raise SettingsError(
            f"--aggregator must be one of {', '.join(AGGREGATORS)}, "
            "or a subclass of hotpate.mechanisms.Mechanism, by itself or as module:Class"
        )
    if inspect.isabstract(kind):
        missing = ", ".join(sorted(kind.__abstractmethods__))
        raise SettingsError(f"the aggregator {name_of(kind)} is unfinished; define {missing}")
    return kind


def name_of(kind: type[Mechanism]) -> str:
    names = (name for name, built_in in AGGREGATORS.items() if built_in is kind)
    return next(names, f"{kind.__module__}:{kind.__qualname__}")


def is_built_in(kind: type[Mechanism]) -> bool:
    """Whether `kind` ships with hotpate. A subclass of a built-in aggregator does not count."""
    return kind in AGGREGATORS.values()


def claim_warning(name: str) -> str:
    return (
        f"the aggregator {name} is not part of hotpate, and its cost is its author's claim; "
        "ε holds only if it charged for all that it did"
    )


def parameters_of(mechanism: Mechanism) -> dict[str, Any]:
    """The mechanism's fields as JSON values, for the receipt and the run's state."""
    try:
        return dict(json.loads(json.dumps(asdict(mechanism), allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise SettingsError(
            f"a receipt cannot hold the parameters of {name_of(type(mechanism))} ({error}); "
            "use finite Python numbers, texts and None"
        ) from error
