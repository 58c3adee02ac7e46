"""All that a run's training needs beside the private data, loaded before anything is spent."""

from dataclasses import replace
from pathlib import Path

import torch

from hotpate.config.settings import Settings
from hotpate.errors import SettingsError
from hotpate.planning.training import adapter_of
from hotpate.release.output import CARRIED
from hotpate.release.receipt import Parent, Receipt
from hotpate.release.released import read_released
from hotpate.teachers.data.tables import fold, read_text
from hotpate.training.trainee import Trainee, load_trainee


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


class Trainees:
    def __init__(self, settings: Settings) -> None:
        self._settings, options = settings, settings.training
        self.first_records: list[tuple[str, str | None]] = []
        self.parents: list[Parent] = []
        if options.start_from:
            self._read_run(options.start_from)
        self.public_texts = self._read_public(options.public_text) if options.public_text else []
        self.own = load_trainee(settings, settings.engine, adapter_of(settings))
        self.processes = self._processes()
        self.large = self._large() if settings.student.student_model else None

    def _read_run(self, folder: str) -> None:
        released, settings = read_released(folder), self._settings
        if not released.receipt.complete:
            raise SettingsError(f"the run in {folder} is unfinished; resume it before --start-from")
        if settings.privacy.is_private:
            _check_parent(released.receipt, settings, folder)
        if replace(released.layout.shape, at_cap=settings.shape.at_cap) != settings.shape:
            raise SettingsError(
                f"the records in {folder} have another shape; leave out --start-from"
            )
        records = released.labelled(released.records)
        if not settings.data.labels:
            records = [(text, None) for text, _ in records]
        self.first_records = [each for each in records if each[1] in settings.data.groups]
        if not self.first_records:
            raise SettingsError(
                f"{folder} has no records under these labels; leave out --start-from"
            )
        self.parents = released.receipt.lineage()

    def _read_public(self, path: str) -> list[str]:
        shape = self._settings.shape
        if shape.chat:
            raise SettingsError("--public-text holds no conversations; leave it out")
        if not (lines := [line for line in read_text(Path(path)).splitlines() if line.strip()]):
            raise SettingsError(f"{path} is empty; give --public-text a text to a line")
        return lines

    def _processes(self) -> int:
        asked = self._settings.training.processes
        if self.own.model.device.type != "cuda":
            return asked or 1
        most = 1 if ":" in self._settings.engine.device else torch.cuda.device_count()
        if (asked or most) > most:
            raise SettingsError(f"each process needs a GPU; lower --processes to {most}")
        return asked or most

    def _large(self) -> Trainee:
        settings, student = self._settings, self._settings.student
        engine = replace(
            settings.engine, model=student.student_model, tokenizer=student.student_tokenizer
        )
        large = load_trainee(settings, engine, "prompt")
        ours, theirs = (each.writer.vocabulary for each in (self.own, large))
        if ours.pieces[: ours.known] != theirs.pieces[: theirs.known]:
            raise SettingsError(
                "a prompt is carried only between models with one tokenizer; "
                "hotpate distil makes a small --model from --student-model"
            )
        return large

    def save(self, folder: Path) -> None:
        """Unless told that the embeddings are as they were, peft would ask the hub."""
        self.own.model.save_pretrained(folder, save_embedding_layers=False)
        if adapter_of(self._settings) == "full":
            self.own.writer.vocabulary.tokenizer.save_pretrained(folder)
        if self.large:
            self.large.model.save_pretrained(folder / CARRIED, save_embedding_layers=False)
