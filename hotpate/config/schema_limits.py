"""Limits on a schema, since a short one can take llguidance or jsonschema hours, or all memory."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from hotpate.errors import SettingsError

Schema = dict[str, Any]

_COMBINATIONS = ("allOf", "anyOf", "oneOf")
_ANNOTATIONS = {"title", "description", "default", "examples", "$comment", "deprecated"}

MAX_DEPTH = 64
MAX_DEPTH_THROUGH_REFS = 250
MAX_KEYS = 20_000
MAX_VALUES = 200_000
MAX_PARTS_OF_A_VALUE = 5_000
MAX_EXPANDED_PARTS = 100_000
MAX_ITEMS = 10_000
MAX_ITEMS_IN_ALL = 200_000
MAX_LEAST_LENGTH = 100_000


def too_deep() -> SettingsError:
    return SettingsError(
        f"--schema is nested more than {MAX_DEPTH} deep, or {MAX_DEPTH_THROUGH_REFS} through $ref, "
        "or a $ref leads only to itself; flatten it"
    )


def _too_large(what: str) -> SettingsError:
    return SettingsError(f"--schema is too large: {what}; simplify it")


def _too_many_parts() -> SettingsError:
    return _too_large(
        f"with each $ref written out, it may have {MAX_PARTS_OF_A_VALUE:,} parts for one value "
        f"and {MAX_EXPANDED_PARTS:,} in all"
    )


def refuse_if_large(value: Schema) -> None:
    """Limits the size and depth of the plain JSON, before any recursive function reads it."""
    pending: list[tuple[Any, int]] = [(value, 1)]
    keys = values = 0
    while pending:
        container, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise too_deep()
        keys += len(container) if isinstance(container, dict) else 0
        values += len(container)
        if keys > MAX_KEYS or values > MAX_VALUES:
            raise _too_large(f"it may hold {MAX_KEYS:,} keys and {MAX_VALUES:,} values")
        items = container.values() if isinstance(container, dict) else container
        pending += [(item, depth + 1) for item in items if isinstance(item, dict | list | tuple)]


def refuse_if_costly(schema: Schema, check: Callable[[Schema], None]) -> None:
    """Limits the work that the schema implies. `check` raises for an invalid subschema."""
    parts, applied_in_all, items_in_all = _Parts(schema, check), 0, 0
    for part in parts.all:
        applied = list(islice(parts.applied_with(part), MAX_PARTS_OF_A_VALUE + 1))
        applied_in_all += len(applied)
        if len(applied) > MAX_PARTS_OF_A_VALUE or applied_in_all > MAX_EXPANDED_PARTS:
            raise _too_many_parts()
        items = [max(one.get("minItems", 0), one.get("maxItems", 0)) for one in applied]
        items_in_all += sum(items)
        if max(items) > MAX_ITEMS or items_in_all > MAX_ITEMS_IN_ALL:
            raise _too_large(
                f"minItems and maxItems may be {MAX_ITEMS:,} each and {MAX_ITEMS_IN_ALL:,} in all"
            )
    if max(map(parts.least_length, parts.all)) > MAX_LEAST_LENGTH:
        raise _too_large(
            "by minItems, minLength and the like, a value must have more than "
            f"{MAX_LEAST_LENGTH:,} characters"
        )
    if parts.depth(schema) > MAX_DEPTH_THROUGH_REFS:
        raise too_deep()
    if max(map(parts.expanded_size, parts.all)) > MAX_EXPANDED_PARTS:
        raise _too_many_parts()


def least_characters(schema: Schema) -> int:
    """A lower bound on the length of a value, for a schema that is known to be valid."""
    return int(_Parts(schema, lambda part: None).least_length(schema))


def _once_per_part(measure: Callable[["_Parts", Schema], float]) -> Callable[..., float]:
    """Caches a measure. A part within itself counts as 1, which ends recursive schemas."""

    def measured(parts: "_Parts", part: Any) -> float:
        if not isinstance(part, dict):
            return 1
        if (key := (measure.__name__, id(part))) not in parts.measures:
            parts.measures[key] = 1
            parts.measures[key] = measure(parts, part)
        return parts.measures[key]

    return measured


class _Parts:
    """A schema's subschemas, and where each $ref leads."""

    def __init__(self, schema: Schema, check: Callable[[Schema], None]) -> None:
        from referencing import Registry
        from referencing.exceptions import Unresolvable
        from referencing.jsonschema import DRAFT202012, specification_with

        draft = specification_with(schema.get("$schema", ""), default=DRAFT202012)
        found: dict[int, Schema] = {}
        self._targets: dict[int, Any] = {}
        self._children: dict[int, list[Schema]] = {}
        self.measures: dict[tuple[str, int], float] = {}
        # A $ref may lead where the metaschema does not look, as into OpenAPI's components.
        roots = [(schema, Registry[Any]().resolver_with_root(draft.create_resource(schema)))]
        for root, root_resolver in roots:
            if id(root) in found:
                continue
            check(root)
            pending: list[tuple[Any, Any]] = [(root, root_resolver)]
            while pending:
                part, resolver = pending.pop()
                if not isinstance(part, dict) or id(part) in found:
                    continue
                found[id(part)] = part
                if "$ref" in part:
                    with suppress(Unresolvable):  # which llguidance reports, if the part is used
                        target = resolver.lookup(part["$ref"])
                        self._targets[id(part)] = target.contents
                        roots.append((target.contents, target.resolver))
                children = _dicts([*draft.subresources_of(part), *_listed_items(part)])
                self._children[id(part)] = list({id(child): child for child in children}.values())
                for child in children:
                    pending.append((child, resolver.in_subresource(draft.create_resource(child))))
        self.all = list(found.values())

    def applied_with(self, part: Schema, depth: int = 1) -> Iterator[Schema]:
        """Yields `part`, and every subschema that it applies to the same value, with repeats."""
        if depth > MAX_DEPTH:
            raise too_deep()
        yield part
        combined = (other for keyword in _COMBINATIONS for other in part.get(keyword, ()))
        for other in _dicts([self._targets.get(id(part)), *combined]):
            yield from self.applied_with(other, depth + 1)

    @_once_per_part
    def depth(self, part: Schema) -> float:
        return 1 + max(map(self.depth, [self._targets.get(id(part)), *self._children[id(part)]]))

    @_once_per_part
    def expanded_size(self, part: Schema) -> float:
        """Counts parts as llguidance does: it copies a $ref's target to merge it with others."""
        is_merged = "allOf" in part or len(part.keys() - _ANNOTATIONS) > 1
        applied = self.applied_with(part) if is_merged else ()
        copied = _dicts([self._targets.get(id(other)) for other in applied])
        return 1 + sum(map(self.expanded_size, [*self._children[id(part)], *copied]))

    @_once_per_part
    def least_length(self, part: Schema) -> float:
        """A lower bound on the characters of a value that meets the part."""
        return max(self._bounds(part))

    def _bounds(self, part: Schema) -> Iterator[float]:
        length, properties = self.least_length, part.get("properties", {})
        yield max(1, part.get("minLength", 0), part.get("minProperties", 0))
        yield from map(length, [self._targets.get(id(part)), *part.get("allOf", ())])
        for keyword in ("anyOf", "oneOf"):
            yield min(map(length, part.get(keyword, ())), default=0)
        constants = [part["const"]] if "const" in part else part.get("enum", ())
        yield min((len(str(value)) for value in constants), default=0)
        if isinstance(required := part.get("required"), list):
            yield sum(len(name) + length(properties.get(name)) for name in required)
        if count := int(part.get("minItems", 0)):
            first = _listed_items(part)[:count]
            yield sum(map(length, first)) + (count - len(first)) * length(part.get("items"))


def _dicts(values: list[Any]) -> list[Schema]:
    return [value for value in values if isinstance(value, dict)]


def _listed_items(part: Schema) -> list[Any]:
    items = part.get("prefixItems", part.get("items"))
    return items if isinstance(items, list) else []
