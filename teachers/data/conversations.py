"""A conversation, in OpenAI's form or ShareGPT's, as a list of turns."""

import json
from typing import Any

from .tables import CHAT_COLUMNS, fold
from .values import as_text, by_folded_name, plain

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "ai"), "assistant"),
}
_ROLE_KEYS, _CONTENT_KEYS = ("role", "from"), ("content", "value")


def _first(cells: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((value for key in keys if (value := plain(cells.get(key))) is not None), None)


def _messages(value: object) -> list[dict[str, Any]] | None:
    items = plain(value)
    if not isinstance(items, list):
        return None
    objects = [plain(item) for item in items]
    if not all(isinstance(item, dict) for item in objects):
        return None
    messages = [by_folded_name(item) for item in objects]
    return messages if all(_first(message, _ROLE_KEYS) for message in messages) else None


def is_conversation(value: object) -> bool:
    messages = _messages(value) or ()
    return any(key in message for message in messages for key in _CONTENT_KEYS)


def _content(message: dict[str, Any], place: str) -> str:
    content = _first(message, _CONTENT_KEYS)
    parts = [plain(part) for part in (content if isinstance(content, list) else [content])]
    texts = (as_text(part.get("text") if isinstance(part, dict) else part, place) for part in parts)
    return "\n".join(filter(None, texts))


def turns(value: object, place: str) -> list[dict[str, str]]:
    """The system, user and assistant turns that hold text. Empty if `value` is malformed."""
    if isinstance(value, str):
        value = json.loads(value)
    if isinstance(value, dict):
        value = _first(by_folded_name(value), CHAT_COLUMNS)
    return [
        {"role": role, "content": content}
        for message in _messages(value) or ()
        if (role := _ROLES.get(fold(_first(message, _ROLE_KEYS))))
        and (content := _content(message, place))
    ]


def as_lines(value: object, place: str) -> str:
    """A conversation as plain text, a turn to a line. Any role counts, except tools' output."""
    said = (
        _content(message, place)
        for message in _messages(value) or ()
        if not fold(_first(message, _ROLE_KEYS)).startswith(("tool", "function", "observation"))
    )
    return "\n".join(filter(None, said))
