"""A run's training, from its last checkpoint. Private values end at `sgd.release`."""

import io
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from hotpate.decoding.model import LanguageModel, templates_by_label
from hotpate.errors import SettingsError
from hotpate.mechanisms.dp_sgd import DpSgd, sample_units
from hotpate.release.output import replace_file
from hotpate.run.budgeting import charges_since_the_plan
from hotpate.run.job import Job
from hotpate.run.reading import Units
from hotpate.run.trainees import Trainees
from hotpate.student.writing import Student, Subject
from hotpate.training import transfer
from hotpate.training.adapters import trainable
from hotpate.training.examples import Example, declining, example_of, fit, losses
from hotpate.training.gradients import unit_gradients
from hotpate.training.workers import workers

_WEIGHTS_A_STEP = 10**7  # more are saved less often
_WARM_UP_STEPS, _WARM_UP_BATCH, _WARM_UP_EPOCHS = 100, 8, 2


@dataclass(repr=False)
class Training:
    job: Job
    trainees: Trainees

    def __post_init__(self) -> None:
        assert self.job.plan.training is not None
        self._plan, self._settings = self.job.plan.training, self.job.plan.settings
        self._model, self._progress = self.trainees.own.model, self.job.progress
        self._rng = np.random.default_rng(self.job.state.facts.seed)
        self._lost = 0  # steps that were paid for, and are not in the weights

    def writer(self, units: Units) -> LanguageModel:
        """The model that is to write the candidates."""
        self._train([(label, unit.texts) for label, own in units.items() for unit in own])
        if (large := self.trainees.large) is None:
            return self.job.model
        texts, known = self._texts_to_carry_on(), self.job.model.vocabulary.known
        with self._progress.bar(transfer.STEPS, "Carrying the prompt"):
            transfer.carry(self._model, large.model, texts, known, self._progress.advance)
        return large.writer.prompted(self._settings, templates_by_label(self._settings))

    def _example(self, label: str | None, texts: Sequence[str]) -> Example:
        return example_of(texts, self.job.model.prompts[label], self._settings)

    def _train(self, units: list[tuple[str | None, tuple[str, ...]]]) -> None:
        job, plan, trainee = self.job, self._plan, self.trainees.own
        schedule, parameters = plan.schedule, trainable(self._model)
        saved = self._restore()
        # The ledger knows, even if the checkpoint is older: a step that was lost stays spent.
        first = max(saved["steps"], min(schedule.steps, self._steps_paid()))
        self._lost = saved.get("lost", 0) + first - saved["steps"]
        if first > saved["steps"]:
            if job.state.facts.adapter_files:
                raise SettingsError(
                    f"{job.state.weights} is missing, or older than the adapter; bring it back"
                )
            if 2 * self._lost > schedule.steps:
                raise SettingsError(
                    f"{job.state.weights} is missing or old: {self._lost:,} of the "
                    f"{schedule.steps:,} steps were paid for and are not in it, so the adapter "
                    "would hardly be trained; bring back its latest copy, or give the run up"
                )
            warning = "a crash lost steps of training, which were paid for and not repeated"
            job.state.facts.warnings += [warning] * (warning not in job.state.facts.warnings)
        if first == schedule.steps:
            self._save(first, None)
            return
        job.run.note_subsampling()
        every = 1 + sum(each.numel() for each in parameters) // _WEIGHTS_A_STEP
        with (
            workers(self.trainees.processes, trainee, plan, saved["adam"]) as share,
            self._progress.bar(schedule.steps, "Training", done=first),
        ):
            sgd = DpSgd(parameters, schedule, plan.batch_size, self.trainees.processes)
            if saved["adam"]:
                sgd.adam.load_state_dict(saved["adam"])
            for step in range(first, schedule.steps):
                rate = declining(plan.learning_rate, step, schedule.steps)
                batch = [
                    self._example(*units[n]) for n in sample_units(len(units), schedule, job.noise)
                ]
                sgd.add_up(unit_gradients(self._model, share(batch, rate), trainee.rows))
                sgd.release(rate, job.run.shared_account(), job.noise)
                if (schedule.steps - step - 1) % every == 0:
                    self._save(step + 1, sgd.adam.state_dict())
                self._progress.advance(1)

    def _steps_paid(self) -> int:
        return charges_since_the_plan(self.job.run, self.job.plan, self._plan.schedule.step_cost)

    def _save(self, steps: int, adam: Any) -> None:
        """All of it follows from noisy sums."""
        self.job.state.checkpoint(self.job.run)
        if path := self.job.state.weights:
            weights = [each.data for each in trainable(self._model)]
            saved = {"steps": steps, "lost": self._lost, "weights": weights, "adam": adam}
            torch.save(saved, content := io.BytesIO())
            replace_file(path, content.getvalue(), mode=0o600)

    def _restore(self) -> dict[str, Any]:
        if not ((path := self.job.state.weights) and path.exists()):
            self._warm_up()
            return {"steps": 0, "adam": None}
        try:
            saved: dict[str, Any] = torch.load(path, self._model.device, weights_only=True)
            for parameter, weight in zip(trainable(self._model), saved["weights"], strict=True):
                parameter.data.copy_(weight)
        except (EOFError, KeyError, OSError, RuntimeError, ValueError, pickle.PickleError):
            raise SettingsError(
                f"{path} is damaged; restore it, or remove it and lose the steps so far"
            ) from None
        return saved

    def _warm_up(self) -> None:
        """On another run's records, which are released and so free."""
        if records := self.trainees.first_records:
            examples = [self._example(label, [text]) for text, label in records]
            order = self._rng.permutation(_WARM_UP_EPOCHS * len(examples)).tolist()
            batches = [
                [[examples[n % len(examples)]] for n in order[first : first + _WARM_UP_BATCH]]
                for first in range(0, len(order), _WARM_UP_BATCH)
            ][:_WARM_UP_STEPS]
            with self._progress.bar(len(batches), "Learning the released records"):
                loss, rate = partial(losses, self._model), self._plan.learning_rate / 3
                fit(self._model, loss, batches, rate, self._progress.advance)

    def _texts_to_carry_on(self) -> list[Example]:
        """The user's public ones, or else what the small model writes with its prompt."""
        labels, wanted = self._settings.data.groups, transfer.STEPS * transfer.TEXTS_A_STEP
        texts = [(n % len(labels), text) for n, text in enumerate(self.trainees.public_texts)]
        if not texts:
            model, lengths = self.job.model, self.job.plan.lengths
            student = Student(model, self._settings, lengths, self._rng, self._progress)
            counts = dict.fromkeys(range(len(labels)), -(-wanted // len(labels)))
            with self._progress.bar(sum(counts.values()), "Writing text to carry the prompt on"):
                parts = student.write([Subject(label, []) for label in labels], counts, ())
                texts = [each for part in parts for each in part]
        if not texts:
            raise SettingsError("the small model wrote no record; pass --resume and --public-text")
        order = self._rng.permutation(len(texts))[:wanted]
        return [self._example(labels[texts[n][0]], [texts[n][1]]) for n in order]
