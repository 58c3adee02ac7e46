"""Loads the model that the settings name, and fits the template to it."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from .backend_choice import open_backend
from .errors import SettingsError
from .settings import Settings
from .teachers.backends.base import Backend, ModelFacts
from .teachers.prompts import PromptBuilder, Vocabulary, is_chat_model
from .teachers.template import Template

Templates = dict[str | None, Template]


def templates_by_label(settings: Settings, default: str = "template.txt") -> Templates:
    if settings.template is None:
        template = Template.parse((files("hotpate") / "data" / default).read_text("utf-8"))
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

    return {label: filled(label) for label in settings.groups}


@dataclass(frozen=True)
class LanguageModel:
    name: str
    backend_name: str
    backend: Backend
    vocabulary: Vocabulary
    prompts: dict[str | None, PromptBuilder]

    def close(self) -> None:
        self.backend.close()


def prompt_builders(
    settings: Settings, templates: Templates, tokenizer: Any, facts: ModelFacts
) -> dict[str | None, PromptBuilder]:
    chat = settings.prompt_format == "chat" or (
        settings.prompt_format == "auto" and is_chat_model(tokenizer, facts)
    )
    limits = {"max_tokens": settings.max_tokens, "max_record_tokens": settings.max_record_tokens}
    return {
        label: PromptBuilder.of(template, tokenizer, facts, chat=chat, **limits)
        for label, template in templates.items()
    }


def load_language_model(settings: Settings, templates: Templates) -> LanguageModel:
    name, kind, backend, tokenizer = open_backend(settings)
    try:
        prompts = prompt_builders(settings, templates, tokenizer, backend)
        return LanguageModel(name, kind, backend, Vocabulary(tokenizer, backend), prompts)
    except BaseException:
        backend.close()
        raise
