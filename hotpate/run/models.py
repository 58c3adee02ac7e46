"""A run's models. Those that the user asked for are tried before anything is spent."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from hotpate.config.engine import EngineOptions
from hotpate.config.settings import Settings
from hotpate.config.training import require_installed
from hotpate.decoding.model import (
    LanguageModel,
    Templates,
    load_language_model,
    load_public_model,
    prompt_builders,
    templates_by_label,
)
from hotpate.planning.anchors import anchors_of
from hotpate.planning.method import may_have_student, names_a_gpu
from hotpate.run.facts import Facts
from hotpate.run.resuming import Terms, changed
from hotpate.run.vectors import UnitVectors
from hotpate.student.settings import student_settings

if TYPE_CHECKING:
    from hotpate.run.trainees import Trainees
    from hotpate.teachers.backends.local.embedder import Embedder


@dataclass
class _Limits:
    """What prompts need to know of a model, which may be closed by then."""

    tokenizer: Any
    vocabulary_size: int
    context_length: int
    end_tokens: frozenset[int]

    @classmethod
    def of(cls, model: LanguageModel) -> Self:
        facts = model.backend
        tokenizer = model.vocabulary.tokenizer
        return cls(tokenizer, facts.vocabulary_size, facts.context_length, facts.end_tokens)


class Models:
    def __init__(self, terms: Terms, kept: Facts | None, opened: ExitStack) -> None:
        self._settings = settings = terms.settings
        self._opened = opened.enter_context(ExitStack())
        if settings.trains:
            self.teachers = self.train(settings).own.writer
            self._student = _Limits.of((self.trainees.large or self.trainees.own).writer)
        else:
            student = self._try_student()
            may_quantize = kept is None or kept.is_int8
            self.teachers = load_language_model(settings, terms.templates, may_quantize)
            self._student = student or _Limits.of(self.teachers)
        self._opened.callback(self.teachers.close)
        if kept and kept.model != self.teachers.name:
            raise changed("the model")
        if isinstance(settings.data.topics, int) and not (kept and kept.plan):
            anchors_of(self.embedder, settings.data.topics)  # it may refuse, and is kept
        is_named = settings.engine.embedder != EngineOptions.embedder
        if is_named or settings.data.clusters or settings.student.is_asked_for or settings.trains:
            self.embedder  # noqa: B018
        if is_named and settings.may_have_topics:
            self.embedder.common_words(1)

    def train(self, settings: Settings) -> "Trainees":
        require_installed()
        from hotpate.run.trainees import Trainees  # imports opacus and peft

        self.trainees = Trainees(settings)
        return self.trainees

    def _try_student(self) -> _Limits | None:
        """It is closed again until the teachers are done, since vLLM fills a GPU."""
        options = self._settings.student
        if options.student_url or options.student_model:
            with closing(load_public_model(student_settings(self._settings))) as student:
                return _Limits.of(student)
        return None

    @property
    def context_length(self) -> int:
        """The least among the models that write."""
        return min(self.teachers.backend.context_length, self._student.context_length)

    def check_contexts(self, settings: Settings, templates: Templates) -> None:
        """Refuses a cap at which a record does not fit behind its prompt, in any of the models."""
        self.teachers.prompted(settings, templates)
        if settings.trains or may_have_student(settings):
            student = settings if settings.trains else student_settings(settings)
            limits = self._student
            prompt_builders(student, templates_by_label(student), limits.tokenizer, limits)

    @property
    def has_gpu(self) -> bool:
        from hotpate.teachers.backends.local.loading import choose_device  # imports torch

        engine = self._settings.engine
        is_here = not engine.url and self.teachers.backend.dtype != "int8"
        return names_a_gpu(engine) or (is_here and choose_device(engine.device).type == "cuda")

    @cached_property
    def embedder(self) -> "Embedder":
        from hotpate.teachers.backends.local.embedder import Embedder  # imports torch

        engine = self._settings.engine
        # vLLM, in this process or as a server beside it, takes all of a GPU's free memory.
        is_crowded = self.teachers.backend_name != "transformers" and engine.access == "full"
        return Embedder(engine.embedder, "cpu" if is_crowded else engine.device)

    @cached_property
    def vectors(self) -> UnitVectors:
        return UnitVectors(self.embedder, self._settings.shape)

    def student(self, run: Settings) -> tuple[LanguageModel, Settings]:
        """Once the teachers are done."""
        settings = student_settings(run)
        templates = templates_by_label(settings)
        if not (run.student.student_model or run.student.student_url):
            return self.teachers.prompted(settings, templates), settings
        self._opened.close()
        return self._opened.enter_context(closing(load_public_model(settings))), settings
