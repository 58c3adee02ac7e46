"""Loads the model that the settings name, and fits the template to it."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Any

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
    backend: Backend
    vocabulary: Vocabulary
    prompts: dict[str | None, PromptBuilder]


def load_language_model(settings: Settings, templates: dict[str | None, Template]) -> LanguageModel:
    name, backend, tokenizer = _load_backend(settings)
    chat = settings.prompt_format == "chat" or (
        settings.prompt_format == "auto" and is_chat_model(tokenizer, backend)
    )
    prompts = {
        label: PromptBuilder.of(
            template,
            tokenizer,
            backend,
            chat=chat,
            max_tokens=settings.max_tokens,
            max_record_tokens=settings.max_record_tokens,
        )
        for label, template in templates.items()
    }
    return LanguageModel(name, backend, Vocabulary(tokenizer, backend), prompts)


def _load_backend(settings: Settings) -> tuple[str, Backend, Any]:
    from .teachers.backends import transformers_backend as hf  # imports torch

    device = hf.choose_device(settings.device)
    name = settings.model or hf.DEFAULT_MODELS[device.type]
    model, tokenizer = hf.load_pretrained(name, device, settings.dtype, settings.trust_remote_code)
    limit = int(settings.memory_limit * 2**30) if settings.memory_limit else None
    return name, hf.TransformersBackend(model, limit), tokenizer
