import json

import pytest

ROWS = """Export of May
Text;Kind;Who
"{record} {{ x }} <|endoftext|>";A;007
NA; a ;7
%s;b;7
left out;c;8
;a;9
"""


@pytest.fixture
def inspect(cli, tmp_path, tiny_folder):
    (tmp_path / "data.csv").write_text(ROWS % ("long " * 300))

    def run(*flags, model=tiny_folder):
        status, out, _ = cli("inspect", tmp_path / "data.csv", "--model", model, *flags)
        assert status == 0
        return json.loads(out) if "--json" in flags else out

    return run


def test_records_counts_and_prompts(inspect):
    found = inspect("--json", "--label-column=kind", "--labels=a,b,d", "--describe=Notes")
    assert found["private"] is False
    assert found["records"][:2] == [
        {"text": "{record} {{ x }} <|endoftext|>", "label": "a"},
        {"text": "NA", "label": "a"},
    ]
    assert found["labels"] == {"a": 2, "b": 1, "d": 0}
    counts = found["counts"]
    assert (counts["undeclared_label"], counts["without_text"], found["cut_short"]) == (1, 1, 1)
    assert any(
        prompt.endswith("Notes (a)\n\nOriginal: NA\nParaphrase:") for prompt in found["prompts"]
    )


def test_users_and_labels_that_are_not_declared_yet(inspect):
    found = inspect("--json", "--user-column=who", "--label-column=kind")
    assert [record["user"] for record in found["records"]] == ["007", "7", "7", "8"]
    assert (found["counts"]["units"], found["labels"]["c"]) == (3, 1)


def test_the_summary_is_marked_and_survives_a_missing_model(inspect):
    assert "Prompt 2:" in inspect()
    words = inspect(model="/no/such/model")
    assert words.startswith("PRIVATE DATA")
    assert "semicolons, header in line 2" in words
    assert "No prompts can be shown" in words
