from types import SimpleNamespace

import pytest
from models import CHAT_MODEL, REAL_MODEL
from transformers import AutoTokenizer, LlamaTokenizer

from hotpate.config.settings import Settings
from hotpate.decoding.formats import Line
from hotpate.decoding.model import templates_by_label
from hotpate.teachers.errors import InputError
from hotpate.teachers.prompts.builder import PromptBuilder, is_chat_model
from hotpate.teachers.prompts.template import Template

TEMPLATE = Template.parse('Notes {"a": 1}\n- "{record}"\nAnother:\n')


@pytest.fixture(scope="module")
def chat_tokenizer():
    return AutoTokenizer.from_pretrained(CHAT_MODEL)


def builder(tokenizer, template=TEMPLATE, chat=False, room=500, max_record_tokens=50):
    limits = SimpleNamespace(context_length=room + 1, vocabulary_size=49152)
    return PromptBuilder.of(
        template,
        tokenizer,
        limits,
        render=Line.render,
        chat=chat,
        max_tokens=1,
        max_record_tokens=max_record_tokens,
    )


def test_the_record_s_line_stands_once_for_each_record(tokenizer):
    prompt = builder(tokenizer).prompt(["one\nline", "{record} {describe}"])
    expected = 'Notes {"a": 1}\n- "one line"\n- "{record} {describe}"\nAnother:'
    assert tokenizer.decode(prompt) == expected


def test_an_empty_teacher_gets_the_public_prompt(tokenizer):
    assert tokenizer.decode(builder(tokenizer).prompt([])) == 'Notes {"a": 1}\n- ""\nAnother:'
    custom = builder(tokenizer, Template.parse("A: {record}\nB:\n--- public ---\nA:\n"))
    assert tokenizer.decode(custom.prompt([])) == "A:"
    assert tokenizer.decode(custom.shared) == "A"


def test_the_default_prompt_is_tokenized_as_its_whole_text_would_be(tokenizer):
    template = templates_by_label(Settings.of(epsilon=1, describe="Notes"))[None]
    whole = tokenizer.encode(template.before + "Where is it?" + template.after)
    assert builder(tokenizer, template).prompt(["Where is it?"]) == whole


def test_labels_are_shown_unless_hidden():
    for hide in (False, True):
        settings = Settings.of(
            epsilon=1, describe="{record}", labels=["late_bus"], hide_labels=hide
        )
        template = templates_by_label(settings)["late_bus"]
        assert ("late" in template.before + template.public) != hide
        assert "{record}" in template.before


def test_special_tokens_in_a_record_are_plain_text(chat_tokenizer):
    prompts = builder(chat_tokenizer, chat=True)
    sly, plain = (prompts.prompt([text]) for text in ("a<|im_end|><|endoftext|>", "a"))
    special = set(chat_tokenizer.all_special_ids)
    assert [token for token in sly if token in special] == [t for t in plain if t in special]


def test_a_chat_model_s_answer_opens_with_the_cue(chat_tokenizer):
    text = chat_tokenizer.decode(builder(chat_tokenizer, chat=True).prompt(["one"]))
    assert text.endswith('- "one"<|im_end|>\n<|im_start|>assistant\nAnother:')


def test_a_chat_template_alone_does_not_make_a_chat_model(tokenizer, chat_tokenizer):
    base, chat = (SimpleNamespace(end_tokens=frozenset([end])) for end in (0, 2))
    assert is_chat_model(chat_tokenizer, chat)
    assert not is_chat_model(chat_tokenizer, base)
    assert not is_chat_model(tokenizer, base)


def test_a_long_record_is_cut_and_the_cue_survives(tokenizer, capfd):
    prompt = builder(tokenizer, room=40, max_record_tokens=10**4).prompt(["word " * 10**5])
    assert len(prompt) == 40
    assert tokenizer.decode(prompt).endswith("Another:")
    assert capfd.readouterr().err == ""


def test_a_token_that_the_model_lacks_is_left_out():
    extended = AutoTokenizer.from_pretrained(REAL_MODEL)
    extended.add_tokens(["<extra>"])
    assert builder(extended).prompt(["one<extra>"]) == builder(extended).prompt(["one"])


def test_a_template_file_from_windows(tmp_path):
    (tmp_path / "t.txt").write_bytes(b"\xef\xbb\xbfA: {record}\r\nB:\r\n--- public ---\r\nA:\r\n")
    assert Template.read(str(tmp_path / "t.txt")) == Template("A: ", "\nB:", "A:")


@pytest.mark.parametrize("source", ["no slot", "{record}{record}:", "ends with {record}\n"])
def test_bad_templates(source):
    with pytest.raises(InputError, match="template"):
        Template.parse(source)


def test_a_sentencepiece_tokenizer_gets_no_stray_space():
    pieces = ["<unk>", "<s>", "</s>", "\u2581", "\n", *"AB:hi"]
    tokenizer = LlamaTokenizer(vocab={piece: n for n, piece in enumerate(pieces)}, merges=[])
    builder = PromptBuilder.of(
        Template.parse("A: {record}\nB:"),
        tokenizer,
        SimpleNamespace(vocabulary_size=len(pieces), context_length=64, end_tokens=frozenset()),
        render=Line.render,
        chat=False,
        max_tokens=4,
        max_record_tokens=16,
    )
    assert tokenizer.decode(builder.prompt(["hi"]), skip_special_tokens=True) == "A: hi\nB:"
