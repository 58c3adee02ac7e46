"""Files as people save them give the right records, or a message with the cause and the flag."""

import bz2
import gzip
import json
import lzma
import random
import zipfile
from collections import Counter

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hotpate.config.settings import Settings
from hotpate.run.reading import read
from hotpate.teachers.data.records import Record, read_data
from hotpate.teachers.data.values import one_spelling
from hotpate.teachers.errors import InputError

ROWS = [{"text": "One, two.", "kind": "a"}, {"text": "Three", "kind": "b"}]
EXPECTED = [Record(row["text"], row["kind"]) for row in ROWS]
FRAME = pd.DataFrame(ROWS)
CSV = FRAME.to_csv(index=False)
JSON_LINES = FRAME.to_json(orient="records", lines=True)
QUALTRICS = 'StartDate,Q1\nStart Date,Why?\n"{""ImportId"":""s""}","{""ImportId"":""q""}"\n1,a\n'
KEYS = ["text", "data", "0", "1", "ann"]
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 7\n"


@pytest.fixture
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")

    def save(name, content):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def gzipped(content):
    """With no timestamp: the bytes go into test names, and every worker must collect the same."""
    return gzip.compress(content, mtime=0)


def texts(data, **options):
    return [record.text for record in read_data(data, **options).records]


def labelled(data, **options):
    return read_data(data, **{"label_column": "kind", **options}).records


def sheet(path, rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return path


def test_one_spelling_keeps_the_users_of_a_stopped_run(save):
    same = {"17": ["17", "17.0", "17.00", "+17", "1.7e1", "17,0"], "1200": ["1,200", "1.2E+03"]}
    same |= {"007": ["007"], "7": ["7"], "7.5": ["7.5", "7.50"], "9" * 40: ["9" * 40 + ".0"]}
    same |= {"1234567": ["1.234.567", "1\xa0234\xa0567,0"], "8": ["\uff18"]}
    rows = "".join(f"{spelling};x\n" for spellings in same.values() for spelling in spellings)
    path = save("a.csv", "who;text\n" + rows)
    records = read_data(path, user_column="who", user_spelling=one_spelling).records
    assert [record.user for record in records] == [user for user in same for _ in same[user]]


@pytest.mark.parametrize(
    ("declared", "found"),
    [
        (["5", "1.1"], ["5", "5", "1.1", "1.1"]),
        (["5.0", "05"], ["5.0", "5.0", "05"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
    ],
)
def test_a_label_matches_as_written_or_else_as_a_number(save, declared, found):
    path = save("a.csv", "text,kind\na,5\nb,5.0\nc,05\nd,1.1\ne,1.10\n")
    assert [record.label for record in labelled(path, labels=declared)] == found


def test_class_labels_are_declared_by_name_or_by_number(tmp_path):
    features = {"kind": {"_type": "ClassLabel", "names": ["b", "a"]}}
    table = pa.table({"text": ["x", "y", "z"], "kind": [1, 0, -1]})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), path := tmp_path / "a.parquet")
    assert labelled(path, labels=["a", "b"]) == [Record("x", "a"), Record("y", "b")]
    assert labelled(path, labels=["0", "1"]) == [Record("x", "1"), Record("y", "0")]
    assert texts(path, fields=["kind"]) == ['{"kind": "a"}', '{"kind": "b"}']


def test_parquet_may_repeat_a_column_that_is_not_used(tmp_path):
    table = pa.table([["a"], [1], [2]], names=["text", "n", "n"])
    pq.write_table(table, path := tmp_path / "a.parquet")
    assert texts(path) == ["a"]
    with pytest.raises(InputError, match="more than one column 'n'"):
        read_data(path, user_column="n")
    with pytest.raises(InputError, match=r"no column 'body'.*It has 'text', 'n'"):
        read_data(path, text_column="body")


def test_a_merged_label_holds_for_its_rows_and_a_merged_text_is_one_record(tmp_path):
    rows = [["text", "kind", "n"], ["w", "a"], ["x"], [None, None, 1], ["y", "b"], ["z"]]
    path = sheet(tmp_path / "a.xlsx", rows, ["B2:B4", "A3:A4"])
    assert labelled(path, labels=["a", "b"]) == [Record(*row) for row in ("wa", "xa", "yb")]


def test_a_sheet_with_no_header_or_a_survey_s(tmp_path):
    path = sheet(tmp_path / "a.xlsx", [[1, "a"], [2, "b"]])
    assert texts(path, no_header=True, text_column="2") == ["a", "b"]
    with pytest.raises(InputError, match="--text-column 2"):
        read_data(path, no_header=True)
    sheet(path, [["StartDate", "Q1"], ["Start Date", "Why?"], [1, "a"]])
    assert texts(path, text_column="Q1", skip_rows=1) == ["a"]
    with pytest.raises(InputError, match="--skip-rows 1"):
        read_data(path, text_column="Q1")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(
            ("a.json", FRAME.to_json(orient=form))
            for form in ("columns", "index", "split", "table")
        ),
        ("a.json", JSON_LINES),
        ("a.json", "".join(json.dumps(row, indent=1) for row in ROWS)),
        ("a.json", json.dumps(FRAME.to_dict("list"))),
        ("a.json", json.dumps({"count": 2, "tickets": ROWS})),
        ("a.json", json.dumps({"response": {"data": ROWS, "errors": []}})),
        ("a.csv.gz", gzipped(CSV.encode())),
        ("a.JSONL.BZ2", bz2.compress(JSON_LINES.encode())),
        ("a.csv.xz", lzma.compress(CSV.encode())),
        ("a.jsonl.zst", pa.compress(JSON_LINES.encode(), "zstd", asbytes=True)),
        ("a.txt", FRAME.to_csv(sep="\t")),
        ("a.csv", CSV.replace("\n", "\r\r\n")),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_other_forms_give_the_same_records(save, name, content):
    assert labelled(save(name, content)) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("a.csv", QUALTRICS, {"text_column": "Q1", "skip_rows": 2}, ["a"]),
        ("a.csv", 'Hi, you.\n"a\nb"\ntext\n', {"no_header": True}, ["Hi, you.", "a\nb", "text"]),
        ("a.csv", "1;a, b\n2;c\n", {"no_header": True, "text_column": "2"}, ["a, b", "c"]),
        ("a.tsv", 'id\ttext\n1\t"a\n2\tb"\n', {"no_quotes": True}, ['"a', 'b"']),
        ("a.txt", "a\tb\nc\td\n", {"no_header": True}, ["a\tb", "c\td"]),
        ("a.txt", "é\nb\n".encode("utf-16-be"), {"encoding": "utf-16-be"}, ["é", "b"]),
        ("a.txt", "a\0b\nccc\nddd\n", {}, ["a\0b", "ccc", "ddd"]),
        ("a.csv", 'text,n\n"a\rb",1\nc,2\n', {}, ["a\nb", "c"]),
        ("a.json", '{"text": "a", "tags": ["b"]}', {}, ["a"]),
        ("a.json", '{"0": "a", "1": "b"}', {}, ["a", "b"]),
        ("a.json", '{"message": {"0": "a", "1": "b"}}', {"text_column": "message"}, ["a", "b"]),
        ("a.json", '[{"role": "user", "content": "a"}]', {"text_column": "content"}, ["a"]),
        ("a.json", '{"messages": [{"from": "x", "text": "a"}]}', {}, ["a"]),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_flags_and_small_files(save, name, content, options, expected):
    assert texts(save(name, content), **options) == expected


@pytest.mark.parametrize(
    ("name", "content", "options", "cause"),
    [
        ("a.csv", QUALTRICS, {"text_column": "Q1"}, "--skip-rows 2"),
        ("a.csv", QUALTRICS, {"text_column": "Q1", "skip_rows": 1}, "--skip-rows 2"),
        ("a.csv", "id,text\n,Open-Ended Response\n1,SECRET\n", {}, "--skip-rows 1"),
        ("a.csv", "Export\nid,text\n1,SECRET\n2,b\n", {"skip_rows": 1}, "below the header"),
        ("a.csv", "SECRET is late.\nSo is mine\n", {}, "--no-header"),
        ("a.csv", "1,SECRET\n2,b\n", {}, "--no-header"),
        ("a.csv", "1,SECRET\n2,b\n", {"no_header": True}, "--text-column 2"),
        ("a.csv", "1,a;b\n2,c;d\n", {"no_header": True, "text_column": "2"}, "add a header"),
        ("a.csv", "text,n\nSECRET\rb,1\nc,2\n", {}, "line 2 ends in a bare carriage return"),
        ("a.txt", "SECRET\rb\nc\n", {}, "line 1 ends in a bare carriage return"),
        ("a.txt", "id\tnote\n1\tSECRET\n", {}, "may be a table"),
        ("a.tsv", 'id\ttext\n1\t"SECRET" b\n', {}, "--no-quotes"),
        ("a.txt", "SECRET\n".encode("utf-16-le"), {}, "--encoding utf-16-le"),
        ("a.txt", "SECRET\n".encode("utf-16-be"), {"encoding": "utf-16-le"}, "utf-16-be"),
        *((name, POINTER, {}, "Git LFS") for name in ("a.csv", "a.parquet", "a.json.gz", "a.zip")),
        ("a.csv.gz", gzipped(b"text\nSECRET")[:-5], {}, "cannot unpack"),
        ("a.json", '{"message": {"0": "SECRET"}}', {}, "--text-column"),
        ("a.json", '{"SECRET": ["a"], "data": ["b"]}', {}, "several ways"),
        ("a.json", '{"SECRET": ["a"], "other": ["b"]}', {}, "several ways"),
        ("a.json", '{"SECRET": {"text": "a"}, "text": {"text": "b"}}', {}, "several ways"),
        ("a.json", '{"data": ["SECRET"]}\n{"text": "a"}', {}, "name it .jsonl"),
        ("a.jsonl", '"SECRET"', {"skip_rows": 1}, "--skip-rows needs"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_refusals_name_the_cause_and_quote_nothing(save, name, content, options, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read_data(save(name, content), **options)
    assert "SECRET" not in str(caught.value)


def test_nested_fields(save, tmp_path):
    rows = [{"t": {"Body": "x", "by": {"id": 7.0}, "tags": ["a"]}}, {"t": None}]
    options = {"text_column": "t.body", "label_column": "t.tags.0", "user_column": "t.by.id"}
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    flat = save("a.csv", "t.body,t.tags.0,t.by.id\nx,a,7\n")
    for data in (rows, save("a.json", json.dumps(rows)), tmp_path / "a.parquet", flat):
        assert read_data(data, **options).records == [Record("x", "a", "7")]
        with pytest.raises(InputError, match=r"no column 't\.title'"):
            read_data(data, text_column="t.title")


def test_a_folder_of_documents(save):
    for name in ("notes/.hidden.txt", "notes/README.txt", "notes/photo.png"):
        folder = save(name, "no record").parent
    save("notes/b/2.txt", "Three")
    save("notes/a/1.txt", "One,\r\n\r\ntwo.\n")
    assert labelled(folder, label_column="folder") == [Record("One,\n\ntwo.", "a"), EXPECTED[1]]


def test_shards_in_a_folder_an_archive_or_a_pattern(save, tmp_path):
    folder = save("set/train-0.csv", 'text,kind\n"One, two.",a\n').parent
    save("set/train-1.csv.gz", gzipped(b"kind;text\nb;Three\n"))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for path in folder.iterdir():
            archive.write(path, path.name)
    assert labelled(folder) == labelled(tmp_path / "a.zip") == EXPECTED
    save("set/test-0.csv", "text,kind\nx,a\n")
    with pytest.raises(InputError, match="splits test, train"):
        read_data(folder)
    assert labelled(f"{folder}/train-*.csv") == EXPECTED[:1]
    save("set/notes.json", "[]")
    with pytest.raises(InputError, match="several kinds"):
        read_data(folder)


def test_a_message_does_not_name_a_file_within_a_folder(save):
    save("set/A.csv", "text\nx\n")
    with pytest.raises(InputError, match="file 2 in order of name") as caught:
        read_data(save("set/SECRET.csv", "a,b\n").parent)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("form", ["lines", "index", "headless"])
def test_one_more_record_changes_no_other(save, form):
    rng, compared = random.Random(0), 0
    objects = [{"text": "a"}, {"text": "b", "data": [{"text": "c"}]}, {"data": ["d", "e"]}]
    objects += [{"0": "f", "1": "g"}, {"text": {"0": "h"}}, {"text": None}, {"text": "i"}]

    def read_as(items):
        name, options = "a.json", {}
        if form == "headless":
            name, options = "a.csv", {"no_header": True, "text_column": "2"}
            content = "\n".join(items)
        else:
            content = json.dumps(dict(items)) if form == "index" else "\n".join(items)
        try:
            return Counter(texts(save(name, content), **options))
        except InputError:
            return None

    for _ in range(150):
        size = rng.randint(2, 3)
        items = {
            "lines": list(map(json.dumps, rng.choices(objects, k=size))),
            "index": [(key, rng.choice(objects)) for key in rng.sample(KEYS, size)],
            "headless": rng.choices(["1,a", "2,b;c", "3;d", "4,e|f", "5,g"], k=size),
        }[form]
        after, before = read_as(items), read_as(items[1:])
        if before is not None and after is not None:
            assert not before - after, items
            assert (after - before).total() <= 1, items
            compared += 1
    assert compared > 20


def test_the_settings_reach_the_reader_which_reports_progress(save):
    calls = []
    settings = Settings.of(epsilon=1, no_header=True, no_quotes=True, skip_rows=1)
    reading = read(save("a.csv", '"a\n' * 3001), settings, lambda: calls.append(None))
    assert [record.text for record in reading.records] == ['"a'] * 3000
    assert len(calls) > 2
