"""Carries a model or tokenizer that the caller has loaded, in options that expect a name."""

from typing import Any, Self


class Loaded(str):
    value: Any

    def __new__(cls, value: Any) -> Self:
        name = super().__new__(cls, value.name_or_path or type(value).__name__)
        name.value = value
        return name
