"""Every kind of table tells which of its columns a run leaves unread, and quotes no record."""

import json
from dataclasses import make_dataclass

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pytest

from hotpate.teachers.data.records import read_data
from hotpate.teachers.data.unused import RARE_KEYS

ROWS = [{"Who": "ann", "text": "One", "kind": "a"}, {"Who": "bob", "text": "Two", "kind": "b"}]
FRAME = pd.DataFrame(ROWS)
TURNS = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
WRITERS = {
    "a.csv": lambda path: FRAME.to_csv(path, index=False),
    "a.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "a.parquet": FRAME.to_parquet,
    "a.feather": FRAME.to_feather,
    "a.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    **{
        f"{form}.json": lambda path, form=form: FRAME.to_json(path, orient=form)
        for form in ("records", "columns", "index", "split")
    },
}


def unused(data, **options):
    return read_data(data, **options).unused_columns


def saved(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


def assert_all_are_found(data):
    assert unused(data) == ["Who", "kind"]
    assert unused(data, label_column="KIND", labels=["a"]) == ["Who"]
    assert unused(data, label_column="kind", user_column="who") == []
    assert unused(data, fields=["kind", "who"]) == ["text"]


@pytest.mark.parametrize("name", WRITERS)
def test_files(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_all_are_found(tmp_path / name)


def test_objects():
    row = make_dataclass("Row", ROWS[0])
    tables = [FRAME, pl.DataFrame(ROWS), pa.Table.from_pylist(ROWS), FRAME.to_dict("list")]
    for data in (*tables, ROWS, [row(**cells) for cells in ROWS], FRAME.to_records(index=False)):
        assert_all_are_found(data)
    assert unused(FRAME[:0]) == unused([row(**ROWS[0])]) == ["Who", "kind"]


def test_a_named_index_is_a_column():
    indexed = FRAME.set_index("Who")
    assert unused(indexed[["text"]]) == unused(indexed["text"]) == ["Who (the index)"]


def test_texts_alone_have_none(tmp_path):
    lines = saved(tmp_path, "a.txt", "one\ntwo\n")
    saved(tmp_path, "b.txt", "three")
    for data in (["a", "b"], [], FRAME["text"], {"note": ["a"]}, [TURNS], lines, tmp_path):
        assert unused(data) == []
    assert unused(saved(tmp_path, "a.csv", "note\none\n")) == []
    assert unused(saved(tmp_path, "a.csv", "one\ntwo\n"), no_header=True) == []


def test_a_table_s_real_folder_and_file_count(tmp_path):
    assert unused(saved(tmp_path, "a.csv", "text,folder,file\na,b,c\n")) == ["folder", "file"]


def test_columns_with_no_name_count_if_they_hold_something(tmp_path):
    path = saved(tmp_path, "a.csv", "ann,one,,x\nbob,two,,y\n")
    assert unused(path, no_header=True, text_column="2") == ["1", "4"]
    assert unused(saved(tmp_path, "a.csv", ",text,\nann,one,\n")) == ["(column 1, with no name)"]
    book = openpyxl.Workbook()
    for row in ([None, "text"], [None, "one", None, "ann"]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert unused(tmp_path / "a.xlsx", text_column="text") == ["(column 4, with no name)"]


def test_nested_siblings(tmp_path):
    rows = [{"id": n, "ticket": {"body": "x", "by": {"name": "ann", "age": 3}}} for n in range(3)]
    pyarrow.feather.write_feather(pa.Table.from_pylist(rows), tmp_path / "a.arrow")
    for data in (rows, tmp_path / "a.arrow"):
        assert unused(data, text_column="ticket.body") == ["id", "ticket.by"]
        options = {"text_column": "ticket.body", "user_column": "ticket.by.name"}
        assert unused(data, **options) == ["id", "ticket.by.age"]
        assert unused(data, fields=["ticket"], user_column="ticket.by.name") == ["id"]
    flat = saved(tmp_path, "a.csv", "user,user.comment\nann,x\n")
    assert unused(flat, text_column="user.comment") == ["user"]


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("name", ["messages", "conversations"])
def test_keys_beside_a_conversation(name, chat):
    rows = [{name: TURNS, "conversation": n, "user": "ann"} for n in range(2)]
    for data in (rows, pa.Table.from_pylist(rows)):
        assert unused(data, chat=chat) == ["conversation", "user"]
    assert unused([{name: TURNS}] * 2, chat=chat) == []


def test_a_rare_key_is_not_named():
    rows = [{"text": "x", "id": n, f"SECRET {n // 2}": 1} for n in range(4)]
    assert unused(rows) == ["id", RARE_KEYS]
    assert unused(rows[:1]) == [RARE_KEYS]
    nested = [{"ticket": row} for row in rows]
    assert unused(nested, text_column="ticket.text") == ["ticket.id", RARE_KEYS]


def test_several_files(tmp_path):
    saved(tmp_path, "a.csv", "text,who\none,ann\n")
    saved(tmp_path, "b.csv", "WHO,text,day\nbob,two,3\n")
    assert unused(tmp_path / "*.csv") == ["who", "day"]
    for n in range(3):
        saved(tmp_path, f"{n}.json", json.dumps({"text": "x", "who": n, f"SECRET {n}": 1}))
    assert unused(tmp_path / "*.json") == ["who", RARE_KEYS]
