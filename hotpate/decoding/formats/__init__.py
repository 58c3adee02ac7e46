"""A record's shape. A format sees one private text at a time, and otherwise only public tokens."""

from hotpate.config.shape import ShapeOptions
from hotpate.decoding.formats.chat import Chat
from hotpate.decoding.formats.json_object import JsonObject
from hotpate.decoding.formats.protocol import Format
from hotpate.decoding.formats.text import Line, Multiline
from hotpate.teachers.prompts.tokens import Vocabulary

__all__ = ["Chat", "Format", "Line", "Multiline", "format_class", "format_of"]

_FORMATS: dict[str, type[Format]] = {
    "line": Line,
    "multiline": Multiline,
    "schema": JsonObject,
    "columns": JsonObject,
    "chat": Chat,
}
_LEAST_FOR_A_SENTENCE = 20  # tokens; under a lower cap most records would be dropped


def format_class(shape: ShapeOptions) -> type[Format]:
    return _FORMATS[shape.name]


def format_of(shape: ShapeOptions, vocabulary: Vocabulary, max_tokens: int) -> Format:
    if schema := shape.json_schema:
        return JsonObject(vocabulary, schema)
    if shape.chat:
        return Chat(vocabulary)
    return (Multiline if shape.multiline else Line)(vocabulary, max_tokens >= _LEAST_FOR_A_SENTENCE)
