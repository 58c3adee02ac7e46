"""Two statistics that find which of a record's fields are categories, and count their values.

Cost: mechanisms/values.py and mechanisms/tables.py have the arguments. A user gives one record.
"""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hotpate.config.schemas import properties_of
from hotpate.config.settings import Settings
from hotpate.config.shape import as_json
from hotpate.mechanisms.tables import cell_sigma, noisy_tables
from hotpate.mechanisms.values import common_values
from hotpate.planning.categories import Category, Slot
from hotpate.stages.data import PrivateData
from hotpate.stages.protocol import Statistic
from hotpate.steps.known import Known
from hotpate.steps.protocol import Resources

_MOST_VALUES, _MOST_RANGES, _PLACES = 100, 16, 3
_ITEM = b"["  # marks a value that stands in a list


@dataclass(frozen=True)
class CommonValues(Statistic):
    """For each field that is no bounded number, the values that many units share."""

    name = "values"
    title = "Finding the values that many records share"
    result_type = dict[str, list[bytes]]

    @classmethod
    def is_needed(cls, known: Known) -> bool:
        return not all(_fields(known.settings).values())

    def run(self, data: PrivateData, known: Known, resources: Resources) -> dict[str, list[bytes]]:
        sought = [name for name, edges in _fields(known.settings).items() if not edges]
        held = ({n: _spelled(row[n]) for n in sought if n in row} for _, row in _rows(data))
        account = resources.run.shared_account()
        return common_values(held, sought, self.sigma, account, resources.noise)


@dataclass(frozen=True)
class CategoryCounts(Statistic):
    """How often each of those values, and each range of a bounded number, occurs."""

    name = "categories"
    title = "Counting those values"
    result_type = tuple[Category, ...]

    @classmethod
    def is_needed(cls, known: Known) -> bool:
        return bool(_all_slots(known))

    def run(self, data: PrivateData, known: Known, resources: Resources) -> tuple[Category, ...]:
        slots, account = _all_slots(known), resources.run.shared_account()
        classes = ([label, *(slot.class_of(row) for slot in slots)] for label, row in _rows(data))
        sizes = [len(data.units), *(slot.classes for slot in slots)]
        tables = noisy_tables(classes, sizes, self.sigma, account, resources.noise)
        sigma = cell_sigma(self.sigma, len(slots))
        return tuple(Category.of(*pair, sigma) for pair in zip(slots, tables, strict=True))


def _rows(data: PrivateData) -> Iterator[tuple[int, dict[str, Any]]]:
    """One for each unit, with its label's number."""
    for label, units in enumerate(data.units.values()):
        yield from ((label, json.loads(unit.texts[0])) for unit in units)


def _fields(settings: Settings) -> dict[str, tuple[float, ...]]:
    """Those that may be categories, each with its ranges' edges if it is a bounded number."""
    shape = settings.shape
    parts = (
        {} if settings.trains or settings.size.records else properties_of(shape.json_schema or {})
    )
    parts.pop(shape.field_named(settings.data.label_column) or "", None)
    return {name: _edges(part) for name, part in parts.items()}


def _all_slots(known: Known) -> list[Slot]:
    fields, found = _fields(known.settings), known.results.get(CommonValues.name, {})
    return [slot for name in fields for slot in _slots(name, fields[name], found.get(name, ()))]


def _spelled(value: Any) -> list[bytes]:
    mark, items = (_ITEM, value) if isinstance(value, list) else (b"", [value])
    simple = (item for item in items if not isinstance(item, dict | list))
    return [mark + as_json(item).encode(errors="replace") for item in simple]


def _edges(part: Any) -> tuple[float, ...]:
    """Round ones, for a number that the schema bounds."""
    if not isinstance(part, dict) or "enum" in part:
        return ()
    low = part.get("minimum", part.get("exclusiveMinimum"))
    high = part.get("maximum", part.get("exclusiveMaximum"))
    if low is None or high is None or not -1e15 < low < high - 1e-6 < 1e15:
        return ()
    least = max((high - low) / _MOST_RANGES, part.get("type") == "integer")
    power = 10 ** math.floor(math.log10(least))
    width = next(power * step for step in (1, 2, 5, 10) if power * step >= least)
    return tuple(round(n * width, 9) for n in range(int(low // width), int(high // width) + 2))


def _slots(field: str, edges: tuple[float, ...], found: Sequence[bytes]) -> list[Slot]:
    if edges:
        return [Slot(field, edges=edges)]
    values: dict[bool, list[str]] = {}
    for value in found:
        with suppress(ValueError):  # noise can end a value too soon
            text = value.removeprefix(_ITEM).decode()
            if _spelled(json.loads(text)) == [text.encode()]:
                values.setdefault(value.startswith(_ITEM), []).append(text)
    if not values:
        return []
    is_list, texts = next(iter(values.items()))
    places = range(_PLACES) if is_list else [None]
    return [Slot(field, place, tuple(texts[:_MOST_VALUES])) for place in places]
