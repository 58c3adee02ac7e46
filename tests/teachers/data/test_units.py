"""One person is never two units by accident, and two people are never one."""

import gzip
import json
import shutil
import zipfile
from decimal import Decimal

import pytest

from hotpate.config.settings import Settings
from hotpate.run.reading import read
from hotpate.teachers.data.records import read_data
from hotpate.teachers.data.values import one_spelling
from hotpate.teachers.errors import InputError

TABLE = b"id,text\n1,Thanks\n2,Thanks\n"
DOUBTFUL = [
    ("17", "17.000"),
    ("Alice", "alice"),
    ("aB3x", "Ab3X"),
    ("1e3", "1E3"),
    ("1,200", "1200"),
    ("1e+05", "100000"),
    ("+4917", "4917"),
    ("3,1", "3.1"),
    ("\uff18", "8"),
    ("Ann  Lee", "Ann\xa0Lee"),
    ("ann\u200b", "ann"),
    ("Kit <kit@example.org>", "kit@example.org"),
    ("straße@example.org", "strasse@example.org"),
]


def users(*ids, **options):
    rows = [{"text": "x", "who": who} for who in ids]
    return [record.user for record in read_data(rows, user_column="who", **options).records]


def folder_of(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return folder


def texts(data, **options):
    return [record.text for record in read_data(data, **options).records]


@pytest.mark.parametrize(
    "ids",
    [
        ["7", 7, 7.0, "7.0", "7.00", "7,0", " 7 ", Decimal("7.00")],
        ["zoë@example.org", " ZOE\u0308@Example.ORG\xa0", "\uff5aoë@example.org"],
        ["Zoë", "Zoe\u0308 "],
    ],
)
def test_spellings_of_one_person(ids):
    assert set(users(*ids)) == {ids[0]}


def test_different_people(tmp_path):
    ids = ["007", "7", "7.5", "7.50", "3.1", "3.10", "3.100", "1e3", "10e2", "1000", "1", "2,000"]
    ids += ["2", "4,1", "4,10", "1.2.3", "1.2.30", "kit@example.org", "kit+a@example.org"]
    assert users(*ids) == ids
    numbers = ["7", "7.0", "7.5", "3.1", "3.10", '"007"']
    path = tmp_path / "a.jsonl"
    path.write_text("".join(f'{{"text": "x", "who": {number}}}\n' for number in numbers))
    found = [record.user for record in read_data(path, user_column="who").records]
    assert found == ["7", "7", "7.5", "3.1", "3.10", "007"]


@pytest.mark.parametrize(("first", "second"), DOUBTFUL)
def test_ids_that_may_be_one_person_are_refused(first, second):
    with pytest.raises(InputError, match=r"^row 1 and row 3 .* one person or two") as caught:
        users(first, "other", second)
    assert first not in str(caught.value)
    assert second not in str(caught.value)
    assert users(first, first) == users(first) * 2
    assert users(first, second, user_spelling=one_spelling) == [
        one_spelling(first),
        one_spelling(second),
    ]


def test_ids_are_compared_across_files_and_json_exponents_are_numbers(tmp_path):
    files = {"a.jsonl": b'{"text": "x", "u": 1e3}', "b.jsonl": b'\n{"text": "y", "u": 1000}'}
    with pytest.raises(InputError, match=r"file 1 .*line 1 and .*file 2 .*line 2"):
        read_data(folder_of(tmp_path, files), user_column="u")


def test_an_id_that_a_spreadsheet_rounded_is_refused():
    with pytest.raises(InputError, match="row 2 has a user ID that was rounded"):
        users("1.23456789012E+11", "1.23457E+11")


@pytest.mark.parametrize(
    "files",
    [
        {"SECRET.csv": TABLE, "SECRET.csv.gz": TABLE + b"3,Newer\n"},
        {"SECRET.csv": TABLE, "SECRET (1).csv": TABLE},
        {"SECRET.csv": TABLE, "old/other.csv.gz": TABLE},
        {"a.json": b'["a", "b"]', "b.json": b'["a", "b"]'},
        {"SECRET.txt": b"Thanks", "SECRET.txt.gz": b"Thanks"},
        {"SECRET.txt": b"Thanks", "SECRET (1).txt": b"Thanks"},
        {"SECRET.json": b'{"text": "a"}', "SECRET - Copy.json": b'{"text": "a"}'},
    ],
)
def test_a_copy_is_refused(tmp_path_factory, files):
    folder = folder_of(tmp_path_factory.mktemp("data"), files)
    for data in (folder, shutil.make_archive(folder, "zip", folder)):
        with pytest.raises(InputError, match=r"file 1 .* file 2 .* read twice") as caught:
            read_data(data)
        assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
@pytest.mark.parametrize("suffix", [".csv", ".txt"])
def test_a_link_to_another_of_the_files_is_refused(tmp_path, link, suffix):
    folder_of(tmp_path, {f"a{suffix}": TABLE})
    getattr(tmp_path / f"latest{suffix}", link)(tmp_path / f"a{suffix}")
    for data in (tmp_path, tmp_path / f"*{suffix}"):
        with pytest.raises(InputError, match="by a link"):
            read_data(data)
    assert texts(tmp_path / f"l*{suffix}")


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("name", "mode", "cause"), [("a.txt", 0o100644, "same name"), ("b.txt", 0o120777, "a link")]
)
def test_an_archive_with_a_name_twice_or_a_link_is_refused(tmp_path, name, mode, cause):
    member = zipfile.ZipInfo(name)
    member.external_attr = mode << 16
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.txt", "Thanks")
        archive.writestr(member, "a.txt")
    with pytest.raises(InputError, match=cause):
        read_data(tmp_path / "a.zip")


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": b"Thanks", "b.txt": b"Thanks"},
        {"ann/note.txt": b"Thanks", "bob/note.txt": b"Thanks"},
        {"note (1).txt": b"Thanks", "note (2).txt": b"Thanks"},
        dict.fromkeys(("a.json", "b.json"), json.dumps({"text": "Thanks"}).encode()),
        {"a.csv": TABLE, "b.csv": b"id,text\n", "c.csv": b"id,text\n"},
    ],
)
def test_equal_texts_of_different_people_stay(tmp_path, files):
    assert texts(folder_of(tmp_path, files)) == ["Thanks", "Thanks"]


def test_multiline_refuses_a_file_of_lines(tmp_path):
    note = b"Seen today.\nFeels better."
    folder_of(tmp_path, {"a.txt": note, "b.txt.gz": note, "t/table.txt": b"id\tnote\n1\tFine\n"})
    settings = Settings.of(epsilon=1, multiline=True)
    with (tmp_path / "a.txt").open() as file:
        for data in (tmp_path / "a.txt", tmp_path / "b.txt.gz", file):
            with pytest.raises(InputError, match=r"--multiline.*a folder.*\.csv or \.jsonl"):
                read(data, settings)
    assert texts(tmp_path / "*.txt", multiline=True) == [note.decode()]
    assert texts(tmp_path / "t/table.txt", multiline=True, text_column="note") == ["Fine"]
