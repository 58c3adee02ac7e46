"""The data, read as the settings say."""

from collections.abc import Callable
from dataclasses import replace

from hotpate.config.settings import Settings
from hotpate.run.conforming import Conformer
from hotpate.stages.data import Units
from hotpate.teachers.data.records import Data, Reading, read_data
from hotpate.teachers.data.users import user_identity
from hotpate.teachers.data.values import one_spelling
from hotpate.teachers.prompts.partition import units_by_label

# A stopped run keeps the rule by which its rows became units, or a unit could move to a cohort with
# budget left. Under rule 1, copies of a text share a cohort, and user IDs are read as labels are.
PARTITION = 2


def read(
    data: Data,
    settings: Settings,
    on_progress: Callable[[], None] | None = None,
    partition: int = PARTITION,
) -> Reading:
    shape = settings.shape
    reading = read_data(
        data,
        text_column=settings.data.text_column,
        label_column=settings.data.label_column,
        labels=settings.data.labels,
        user_column=settings.privacy.user_column,
        user_spelling=user_identity if partition > 1 else one_spelling,
        encoding=settings.data.encoding,
        sheet=settings.data.sheet,
        no_header=settings.data.no_header,
        skip_rows=settings.data.skip_rows or 0,
        no_quotes=settings.data.no_quotes,
        on_progress=on_progress,
        fields=shape.fields,
        fields_are_optional=bool(shape.schema),
        chat=shape.chat,
        multiline=shape.multiline,
    )
    if shape.fields or shape.chat:
        conformed, rows = Conformer(shape), reading.records
        reading.records = [replace(r, text=text) for r in rows if (text := conformed(r.text))]
        reading.misshapen = len(rows) - len(reading.records)
    return reading


def read_units(data: Data, settings: Settings, key: bytes, partition: int = PARTITION) -> Units:
    return units_of(read(data, settings, partition=partition), settings, key, partition)


def units_of(reading: Reading, settings: Settings, key: bytes, partition: int) -> Units:
    return units_by_label(reading.records, settings.data.labels, key, numbers_copies=partition > 1)
