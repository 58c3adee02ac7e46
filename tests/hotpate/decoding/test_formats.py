import json
from types import SimpleNamespace
from typing import Literal

import numpy as np
import pytest
from jsonschema import validate
from pydantic import BaseModel, Field

from hotpate.config.shape import ShapeOptions
from hotpate.decoding.drafts import DraftRules
from hotpate.decoding.formats import Chat, Line, Multiline, format_of
from hotpate.decoding.formats.sentences import whole_sentences
from hotpate.decoding.language import is_english, language_warning
from hotpate.teachers.prompts.tokens import Vocabulary


class Item(BaseModel):
    name: str = Field(max_length=12)
    price: float = Field(ge=0, le=9)


class Order(BaseModel):
    status: Literal["open", "paid"]
    items: list[Item] = Field(min_length=1, max_length=2)
    urgent: bool | None = None


@pytest.fixture(scope="module")
def vocabulary(tokenizer):
    facts = SimpleNamespace(vocabulary_size=len(tokenizer) + 8, end_tokens={0})
    return Vocabulary(tokenizer, facts)


def written(format, text, cap=200):
    """By a model that wants `text`. Also the number of votes that it took."""
    rules, tokens, votes = DraftRules(format, cap), [], 0
    tokenizer, is_over = format.vocabulary.tokenizer, rules.append(tokens, ())
    while not is_over:
        token = tokenizer.encode(text.removeprefix(tokenizer.decode(tokens)))[0]
        assert format.mask(tokens)[token] == 0
        is_over, votes = rules.append(tokens, [token]), votes + 1
    return rules.text(tokens), votes


def test_a_line_ends_at_a_line_break_and_masks_padding(tokenizer, vocabulary):
    line = Line(vocabulary)
    word, newline = tokenizer.encode(" word\n")
    assert [line.has_ended([token]) for token in (word, newline, 0)] == [False, True, True]
    assert np.isinf(line.mask([])[[word, newline, -1]]).tolist() == [False, True, True]
    assert np.isinf(line.mask([word])[[word, newline, -1]]).tolist() == [False, False, True]
    assert line.parse([word, newline]) == line.parse([word, 0]) == "word"
    assert line.parse(tokenizer.encode("猫と犬")[:-1]) == "猫と"


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("It broke. Then Dr. J. Smith paid 3.5", "It broke."),
        ('He said "Go!" and', 'He said "Go!"'),
        ("壊れた。それから", "壊れた。"),
        ("Plan:\n1. Rest.\n2. Dri", "Plan:\n1. Rest."),
        ("no end in sight", ""),
    ],
)
def test_a_text_at_its_cap_ends_at_a_sentence_or_is_dropped(tokenizer, vocabulary, text, kept):
    assert whole_sentences(text) == kept
    for cap, expected in ((20, kept), (19, text)):  # a very short record is cut where it is
        format = format_of(ShapeOptions(multiline=True), vocabulary, cap)
        assert format.parse(tokenizer.encode(text)) == expected


def test_near_its_cap_a_record_leans_to_a_full_stop_and_then_to_its_end(tokenizer, vocabulary):
    line, (word, stop, newline) = Line(vocabulary, True), tokenizer.encode(" word.\n")
    leanings = [
        line.steered_mask(prefix, 40, length=24)[[stop, newline]].tolist()
        for prefix in ([word], [word] * 20, [word] * 39, [word] * 30 + [stop])
    ]
    assert leanings == [[0, -10], [0, 0], [5, 0], [0, 10]]


def test_a_text_of_many_lines_ends_at_its_tag_and_a_record_cannot_hold_one(vocabulary):
    note = "Plan:\n\n- Rest if BP < 90\n- Call"
    assert written(Multiline(vocabulary), f"{note}\n</text>")[0] == note
    assert "</" not in Multiline.render("a</text>\r\n</b>")


def test_a_conversation_alternates_and_keeps_whole_exchanges(vocabulary):
    roles = ["system", "assistant", "user", "user", "assistant", "user", "assistant"]
    said = ["Be kind", "Hello", "I hurt", "a\nlot", "Where?", "Here", "I see it now"]
    chat = Chat(vocabulary)
    shown = chat.render(
        json.dumps([{"role": r, "content": c} for r, c in zip(roles, said, strict=True)])
    )
    assert shown == "User: I hurt a lot\nAssistant: Where?\nUser: Here\nAssistant: I see it now"
    text, votes = written(chat, f"{shown}\n</chat>")
    assert [turn["role"] for turn in json.loads(text)] == ["user", "assistant"] * 2
    assert (chat.render(text), votes) == (shown, 17)
    assert json.loads(written(chat, shown, cap=22)[0]) == json.loads(text)[:2]


def test_keys_and_the_rest_of_an_enum_take_no_vote(vocabulary):
    text = '{"status": "paid", "items": [{"name": "tea", "price": 2}]}'
    found, votes = written(format_of(ShapeOptions(schema=Order), vocabulary, 64), text)
    assert found == text
    assert votes < len(vocabulary.tokenizer.encode(text)) / 2


def test_the_start_of_a_quotation_does_not_end_a_text(vocabulary):
    format = format_of(ShapeOptions(columns=["a", "b"]), vocabulary, 64)

    def allows(text, piece):
        return format.mask(vocabulary.tokenizer.encode(text))[vocabulary.pieces.index(piece)] == 0

    inside = '{"a": "the novel'
    assert [allows(inside, piece) for piece in (' "', ' ("', '",')] == [False, False, True]
    assert allows('{"a":', ' "')


@pytest.mark.parametrize("shape", [{"schema": Order}, {"columns": ["Frage", 'a "b"']}])
def test_whatever_a_model_prefers_the_json_is_valid_and_closes_in_time(vocabulary, shape):
    shape, rng = ShapeOptions(**shape), np.random.default_rng(0)
    rules, finished = DraftRules(format_of(shape, vocabulary, 96), 96), 0
    for _ in range(6):
        is_over = rules.append(tokens := [], ())
        while not is_over:
            scores = rules.format.steered_mask(tokens, 96) + rng.gumbel(size=vocabulary.size)
            is_over = rules.append(tokens, [int(scores.argmax())])
        if text := rules.text(tokens):
            validate(json.loads(text), shape.json_schema)
            finished += 1
    assert finished >= 5


@pytest.mark.parametrize(
    ("part", "named"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"not": {"type": "string"}}, "not"),
        ({"type": "string", "format": "isbn"}, "isbn"),
        ({"$ref": "other.json"}, "other.json"),
        ({"type": "text"}, "no JSON Schema"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(part, named):
    with pytest.raises(ValueError, match=named):
        ShapeOptions(schema={"type": "object", "properties": {"a": part}})


def test_another_language_is_told_from_the_description(vocabulary):
    assert all(map(is_english, ["Notes", "Support messages", "Jira tickets re Kubernetes"]))
    assert language_warning("Indonesian product reviews", "m", vocabulary) is None
    for describe in ("Ulasan produk dari pelanggan", "银行客户的咨询消息"):
        assert "Qwen" in language_warning(describe, "m", vocabulary)


@pytest.mark.parametrize(
    ("part", "shortest"),
    [
        ({"type": "string"}, ""),
        ({}, 0),
        ({"type": "boolean"}, True),
        ({"type": "number", "minimum": 1000.5}, 1000.5),
        ({"enum": ["a long value " * 20, "b"]}, "b"),
        ({"type": "array", "minItems": 150, "items": {"type": "integer"}}, [0] * 150),
        ({"type": "array", "minItems": 150, "items": {"type": "string"}}, [""] * 150),
        ({"type": "string", "minLength": 800}, " message" * 100),
        ({"type": "string", "format": "date-time"}, "2000-01-01T00:00:00Z"),
        ({"type": "string", "format": "email"}, "a@b.c"),
        ({"type": "string", "pattern": r"^[0-9]{16}$"}, "0" * 16),
        ({"type": "string", "pattern": "^[ab]*c$"}, "c"),
        ({"type": "string", "pattern": "cba"}, "cba"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_the_fewest_tokens_are_about_those_of_the_shortest_record(vocabulary, part, shortest):
    schema = {"type": "object", "properties": {"a": part}, "required": ["a"]}
    validate(record := {"a": shortest}, schema)
    true = len(vocabulary.tokenizer.encode(json.dumps(record)))
    found = format_of(ShapeOptions(schema=schema), vocabulary, 64).fewest_tokens
    assert true - 6 <= found <= true + 2
