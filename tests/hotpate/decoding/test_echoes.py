import pytest

from hotpate.decoding.echoes import is_echo, looping_tokens, without_cue

LINES = ["Support messages:", "Paraphrase: I thought there was not enough salt in this soup."]


@pytest.mark.parametrize(
    ("text", "barred"),
    [
        ("the bank that owns the company that owns the company that", ["owns"]),
        ("the bank that owns the company that owns the", ["company"]),
        ("the bank that owns the company that", []),
        ("in 2008 and in 200", []),
        ("takes levothyroxine, and more levothyrox", []),
        (" no no no", []),
        (" no no no no", ["no"]),
    ],
)
def test_a_run_of_words_is_not_written_twice(tokenizer, text, barred):
    found = looping_tokens(tokenizer.encode(text), tokenizer)
    assert sorted({tokenizer.decode([token]).strip() for token in found}) == barred


def test_a_template_s_example_is_an_echo_and_a_record_that_shares_its_opening_is_not():
    assert is_echo("There was not enough salt in the soup!", LINES)
    assert not is_echo("I thought there was a fee for this transfer.", LINES)
    assert is_echo("Support messages", LINES)
    assert not is_echo("Support me", LINES)


def test_a_repeated_cue_is_left_out_and_any_other_first_word_stays():
    lines = ["Text: an example", "Text:"]
    assert without_cue("Text: well done", lines) == "well done"
    assert without_cue("Plan: rest", lines) == "Plan: rest"


def test_an_example_with_a_few_words_added_is_an_echo_too():
    quoted = "There was not enough salt in this soup, sadly, so I gave it to the maid."
    assert is_echo(quoted, LINES)
    assert not is_echo(quoted + " And so on." * 8, LINES)
    assert not is_echo("These support messages keep coming, and I cannot stop them.", LINES)


def test_half_of_a_long_example_is_no_quotation():
    lines = ["Original: I am writing because my kitchen tap keeps dripping. It started on Monday."]
    assert not is_echo("I am writing because my kitchen has flooded and nobody came.", lines)


@pytest.mark.parametrize("heading", ["{}:", "## {} (crashes)"])
def test_a_record_may_name_the_description_s_subject(heading):
    describe = "Questions about the  Bank of America mobile app"
    lines = [heading.format(" ".join(describe.split())), *LINES]
    assert not is_echo("Questions about the Bank of America mobile app go unread.", lines, describe)
    assert not is_echo("Why does the Bank of America mobile app crash at login?", lines, describe)
    assert not is_echo("The Bank of America mobile app freezes", lines, describe)
    assert is_echo("Questions about the Bank of America app", lines, describe)
    assert is_echo("There was not enough salt in the soup!", lines, describe)
