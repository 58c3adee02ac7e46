"""All that a run's training needs beside the private data, loaded before anything is spent."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from hotpate.config.settings import Settings
from hotpate.decoding.model import LanguageModel
from hotpate.decoding.progress import Progress
from hotpate.errors import SettingsError
from hotpate.planning.plan import TrainingPlan
from hotpate.planning.training import CARRIED, adapter_of
from hotpate.teachers.data.tables import read_text
from hotpate.training.examples import example_of, fit, losses
from hotpate.training.trainee import Trainee, load_trainee

_WARM_UP_STEPS, _WARM_UP_BATCH, _WARM_UP_EPOCHS = 100, 8, 2


class Trainees:
    def __init__(self, settings: Settings) -> None:
        self._settings, options = settings, settings.training
        self.first_records: list[tuple[str, str | None]] = []  # another run's, with their labels
        self.public_texts = self._read_public(options.public_text) if options.public_text else []
        self.main = load_trainee(settings, settings.engine, adapter_of(settings))
        self.processes = self._processes()
        self.large = self._large() if settings.student.student_model else None

    def _read_public(self, path: str) -> list[str]:
        shape = self._settings.shape
        if shape.chat:
            raise SettingsError("--public-text holds no conversations; leave it out")
        if not (lines := [line for line in read_text(Path(path)).splitlines() if line.strip()]):
            raise SettingsError(f"{path} is empty; give --public-text a text to a line")
        return lines

    def _processes(self) -> int:
        asked = self._settings.training.processes
        if self.main.model.device.type != "cuda":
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
        ours, theirs = (model.writer.vocabulary for model in (self.main, large))
        if ours.pieces[: ours.known] != theirs.pieces[: theirs.known]:
            raise SettingsError(
                "a prompt is carried only between models with one tokenizer; "
                "hotpate distil makes a small --model from --student-model"
            )
        return large

    def warm_up(
        self, writer: LanguageModel, plan: TrainingPlan, seed: int, progress: Progress
    ) -> None:
        """Learns `first_records`, which are released and so cost nothing."""
        if not (records := self.first_records):
            return
        examples = [example_of([text], writer.prompts[n], self._settings) for text, n in records]
        order = np.random.default_rng(seed).permutation(_WARM_UP_EPOCHS * len(examples)).tolist()
        batches = [
            [[examples[n % len(examples)]] for n in order[first : first + _WARM_UP_BATCH]]
            for first in range(0, len(order), _WARM_UP_BATCH)
        ][:_WARM_UP_STEPS]
        with progress.bar(len(batches), "Learning the released records"):
            model = self.main.model
            fit(model, partial(losses, model), batches, plan.learning_rate / 3, progress.advance)

    def save(self, folder: Path) -> None:
        """Unless told that the embeddings are as they were, peft would ask the hub."""
        self.main.model.save_pretrained(folder, save_embedding_layers=False)
        if adapter_of(self._settings) == "full":
            self.main.writer.vocabulary.tokenizer.save_pretrained(folder)
        if self.large:
            self.large.model.save_pretrained(folder / CARRIED, save_embedding_layers=False)
