"""Records of several fields, and conversations."""

import csv
import datetime
import json
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

from hotpate.teachers.data.records import Record, read_data
from hotpate.teachers.errors import InputError

TURNS = [{"role": "user", "content": "Héllo\nthere"}, {"role": "assistant", "content": "Hi"}]
SHAREGPT = [{"from": "human", "value": "Héllo\nthere"}, {"from": "gpt", "value": "Hi"}]


def texts(data, **options):
    return [record.text for record in read_data(data, **options).records]


def lines(folder, rows):
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder / "a.jsonl"


def test_fields_keep_their_types_and_take_the_user_s_spelling_and_order(tmp_path):
    row = {"n": 2**60 + 1, "x": 1.5, "ok": True, "no": None, "tags": [1, "é"], "o": {"k": "7"}}
    expected = '{"O": {"k": "7"}, "tags": [1, "é"], "no": null, "ok": true, "x": 1.5, "n": %d}'
    for data in ([row], lines(tmp_path, [row]), pd.DataFrame([row])):
        assert texts(data, fields=["O", "tags", "no", "ok", "x", "n"]) == [expected % row["n"]]


def test_values_that_json_lacks():
    row = {"d": datetime.date(2024, 3, 1), "x": float("inf"), "p": Decimal("1.50"), "t": pd.NaT}
    assert texts([row], fields=list(row)) == ['{"d": "2024-03-01", "x": null, "p": 1.5, "t": null}']


def test_cells_of_csv_are_strings_and_a_label_may_be_a_field(tmp_path):
    (path := tmp_path / "a.csv").write_text('Export\nwho;stars;note\n7.0;5;"a\nb"\n8;1;c\n9;5\n')
    options = {"label_column": "stars", "labels": ["5"], "user_column": "who"}
    assert read_data(path, fields=["note", "stars"], **options).records == [
        Record('{"note": "a\\nb", "stars": "5"}', "5", "7"),
        Record('{"stars": "5"}', "5", "9"),
    ]


def test_a_missing_value_does_not_respell_another_row_s_number():
    rows = [{"a": 1, "b": "x"}, {"a": None, "b": "y"}]
    assert texts(pd.DataFrame(rows), fields=["a", "b"])[0] == '{"a": 1, "b": "x"}'


def test_a_bad_row_costs_only_itself():
    loop = []
    loop.append(loop)
    bad = ["a", None, [1], {"z": 1}, {"a": None}, {"a": object()}, {"a": loop}, {"a": 10**5000}]
    reading = read_data([*bad, {"a": 1}, {"b": "\ud800"}], fields=["a", "b"])
    assert [record.text for record in reading.records] == ['{"a": 1}', r'{"b": "\\ud800"}']
    assert reading.without_text == len(bad)
    days = pa.table({"day": pa.array([0, 2**30, 1], pa.date32())})
    assert texts(days, fields=["day"]) == ['{"day": "1970-01-01"}', '{"day": "1970-01-02"}']


def test_a_field_that_is_nowhere_is_an_error_unless_optional(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,x\n1,2\n")
    for data in (path, [{"a": "1"}], {"a": ["1"]}):
        with pytest.raises(InputError, match="no column 'b'"):
            read_data(data, fields=["a", "b"])
        assert texts(data, fields=["a", "b"], fields_are_optional=True) == ['{"a": "1"}']


def test_a_record_that_names_more_optional_fields_is_not_the_header(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,a\na,b\n1,2\n")
    assert texts(path, fields=["a", "b"], fields_are_optional=True) == ['{"a": "b"}', '{"a": "2"}']


def test_each_form_of_a_conversation_gives_the_same_turns(tmp_path):
    parts = [{"type": "text", "text": "Héllo"}, {"type": "image"}, {"text": "there"}]
    noisy = [
        {"role": "User", "content": parts},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]},
        {"role": "tool", "content": "42"},
        {"role": "user", "content": " "},
        TURNS[1],
    ]
    rows = [{"messages": TURNS}, {"conversations": SHAREGPT}, TURNS, {"messages": noisy}]
    expected = json.dumps(TURNS, ensure_ascii=False)
    assert texts(lines(tmp_path, rows), chat=True) == [expected] * 4
    assert texts(lines(tmp_path, rows)) == ["Héllo\nthere\nHi"] * 4
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "conversations"], [1, json.dumps(SHAREGPT)], [2, "{"]])
    assert texts(tmp_path / "a.csv", chat=True) == [expected]
    assert texts([{"log": {"all": TURNS}}], chat=True, text_column="log.all") == [expected]
    frame = pa.table({"id": [1], "messages": [TURNS]}).to_pandas()
    assert (texts(frame, chat=True), texts(frame)) == ([expected], ["Héllo\nthere\nHi"])


def test_an_empty_or_malformed_conversation_stops_nothing():
    bad = [[], None, 7, "x", "[" * 100_000, ["a"], [{"content": "a"}], [{"role": ["user"]}]]
    rows = [*({"messages": messages} for messages in bad), {"other": 1}, 3, {"messages": TURNS}]
    reading = read_data(rows, chat=True)
    assert (len(reading.records), reading.without_text) == (1, len(bad) + 2)


def test_data_with_no_conversations_is_refused():
    with pytest.raises(InputError, match="no column 'messages'"):
        read_data([{"text": "a"}], chat=True)
    with pytest.raises(InputError, match=r"no column 'text'.*'id', 'messages'"):
        read_data({"id": [1], "messages": [3]})
