"""Aggregators by name. One from outside hotpate is named `module:Class`, as no built-in one is."""

import inspect
import json
import pkgutil
from dataclasses import asdict
from typing import Any

from hotpate.errors import SettingsError
from hotpate.mechanisms.aggregators import AGGREGATORS
from hotpate.mechanisms.protocol import Mechanism


def find_aggregator(given: object) -> type[Mechanism]:
    """From a name or a class that the user gave. A name from a file must never be imported."""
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
    """A subclass of a built-in one is not."""
    return kind in AGGREGATORS.values()


def claim_warning(name: str) -> str:
    return (
        f"the aggregator {name} is not part of hotpate, and its cost is its author's claim; "
        "ε holds only if it charged for all that it did"
    )


def parameters_of(mechanism: Mechanism) -> dict[str, Any]:
    """As the receipt and the run's state store them."""
    try:
        return dict(json.loads(json.dumps(asdict(mechanism), allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise SettingsError(
            f"a receipt cannot hold the parameters of {name_of(type(mechanism))} ({error}); "
            "use finite Python numbers, texts and None"
        ) from error
