"""`--start-from`: an earlier run whose released records a training learns first."""

from typing import NamedTuple

from hotpate.config.settings import Settings
from hotpate.errors import SettingsError
from hotpate.release.receipt import Parent, Receipt
from hotpate.release.released import read_released
from hotpate.teachers.data.tables import fold


class Start(NamedTuple):
    records: list[tuple[str, str | None]]  # each with its label
    parents: list[Parent]  # that run, and then those that it started from

    @property
    def sha256(self) -> str | None:
        return self.parents[0].synthetic_sha256 if self.parents else None


def read_start(settings: Settings) -> Start:
    if not (folder := settings.training.start_from):
        return Start([], [])
    released = read_released(folder)
    if not released.receipt.complete:
        raise SettingsError(f"the run in {folder} is unfinished; resume it before --start-from")
    if settings.privacy.is_private:
        _check_parent(released.receipt, settings, folder)
    if released.layout.shape != settings.shape:
        raise SettingsError(f"the records in {folder} have another shape; leave out --start-from")
    records = released.labelled(released.records)
    if not settings.data.labels:
        records = [(text, None) for text, _ in records]
    if not (records := [record for record in records if record[1] in settings.data.groups]):
        raise SettingsError(f"{folder} has no records under these labels; leave out --start-from")
    return Start(records, released.receipt.lineage())


def _check_parent(parent: Receipt, settings: Settings, folder: str) -> None:
    """The run's promise can be no better than that of the records which it learns first."""
    privacy = settings.privacy
    if not parent.claims_privacy:
        raise SettingsError(f"the run in {folder} is not private; leave out --start-from")
    if parent.is_unproven and not privacy.allow_batch_effects:
        raise SettingsError(
            f"the ε of the run in {folder} is not proven, so this run's would not be; "
            "leave out --start-from, or pass --allow-batch-effects"
        )
    if privacy.user_column and fold(parent.user_column or "") != fold(privacy.user_column):
        raise SettingsError(
            f"the run in {folder} does not protect each user of {privacy.user_column!r}, "
            "so this run would not; leave out --start-from"
        )
