"""The data, read as the settings say."""

from .settings import Settings
from .teachers.partition import Unit, units_by_label
from .teachers.records import Data, Reading, read_data

Units = dict[str | None, list[Unit]]


def read(data: Data, settings: Settings) -> Reading:
    return read_data(
        data,
        text_column=settings.text_column,
        label_column=settings.label_column,
        labels=settings.labels,
        user_column=settings.user_column,
        encoding=settings.encoding,
        sheet=settings.sheet,
    )


def read_units(data: Data, settings: Settings, key: bytes) -> Units:
    return units_by_label(read(data, settings).records, settings.labels, key)
