"""Records as lines of synthetic.jsonl, and back."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from hotpate.config.schemas import validator_of
from hotpate.config.settings import Settings
from hotpate.config.shape import ShapeOptions
from hotpate.teachers.data.tables import fold


@dataclass(frozen=True)
class Layout:
    shape: ShapeOptions
    labels: Sequence[str]
    label_column: str | None
    is_private: bool

    @classmethod
    def of(cls, settings: Settings) -> Self:
        data = settings.data
        return cls(
            settings.shape, data.labels or (), data.label_column, settings.privacy.is_private
        )

    @property
    def label_key(self) -> str:
        if not (self.shape.fields and self.label_column):
            return "label"
        return self.shape.field_named(self.label_column) or self.label_column

    def line(self, text: str, label: str | None, **marks: Any) -> bytes:
        """A record with the user's own fields gets no `marks`, which could break its schema."""
        record = self.shape.record_of(text)
        if self.labels:
            record = self._labelled(record, label)
        record |= {} if self.shape.fields else marks
        return (
            json.dumps(record | ({} if self.is_private else {"private": False})) + "\n"
        ).encode()

    def _labelled(self, record: dict[str, Any], label: str | None) -> dict[str, Any]:
        """In a schema's own field the label may be a number, and must leave the record valid."""
        if not (self.shape.schema and self.label_key in self.shape.fields):
            return record | {self.label_key: label}
        spellings = [label]
        with suppress(ValueError):
            spellings.append(json.loads(str(label)))
        labelled = (record | {self.label_key: spelling} for spelling in spellings)
        return next(filter(validator_of(self.shape.schema).is_valid, labelled), record)

    def label_of(self, record: Mapping[str, Any]) -> str | None:
        written = fold(str(record.get(self.label_key)))
        return next((label for label in self.labels if fold(label) == written), None)
