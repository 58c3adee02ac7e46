"""Loads the model that the settings name, and fits the template to it."""

from dataclasses import dataclass
from importlib.resources import files

from .backend_choice import open_backend
from .errors import SettingsError
from .settings import Settings
from .teachers.backends.base import Backend
from .teachers.prompts import PromptBuilder, Vocabulary, is_chat_model
from .teachers.template import Template


def templates_by_label(settings: Settings) -> dict[str | None, Template]:
    if settings.template is None:
        template = Template.parse((files("hotpate") / "data/template.txt").read_text("utf-8"))
    else:
        template = Template.read(settings.template)
    shows_labels = bool(settings.labels) and not settings.hide_labels
    if template.uses("describe") and not settings.describe:
        raise SettingsError("the template holds {describe}; pass --describe")
    if template.uses("label") and not shows_labels:
        raise SettingsError("the template holds {label}; pass --labels, and not --hide-labels")

    def filled(label: str | None) -> Template:
        describe = settings.describe or ""
        if label and shows_labels and not template.uses("label"):
            describe += f" ({label.replace('_', ' ')})"
        return template.filled(describe, label or "")

    return {label: filled(label) for label in settings.labels or [None]}


@dataclass(frozen=True)
class LanguageModel:
    name: str
    backend_name: str
    backend: Backend
    vocabulary: Vocabulary
    prompts: dict[str | None, PromptBuilder]

    def close(self) -> None:
        self.backend.close()


def load_language_model(settings: Settings, templates: dict[str | None, Template]) -> LanguageModel:
    name, kind, backend, tokenizer = open_backend(settings)
    try:
        chat = settings.prompt_format == "chat" or (
            settings.prompt_format == "auto" and is_chat_model(tokenizer, backend)
        )
        limits = {
            "max_tokens": settings.max_tokens,
            "max_record_tokens": settings.max_record_tokens,
        }
        prompts = {
            label: PromptBuilder.of(template, tokenizer, backend, chat=chat, **limits)
            for label, template in templates.items()
        }
        return LanguageModel(name, kind, backend, Vocabulary(tokenizer, backend), prompts)
    except BaseException:
        backend.close()
        raise
