"""One record more leaves the others as they were read, or the file is refused."""

import csv
import io
import json
import random
from collections import Counter

import openpyxl
import pytest

from hotpate.teachers.data.records import read_data
from hotpate.teachers.errors import InputError

HOSTILE = [
    *("text", "Text ", "message", "kind", "", " ", "\ufefftext", "a,", '"', 'a"\nb', "sep=;"),
    *(f"{left}{s}{right}" for s in ",;\t|" for left, right in [("", "text"), ("text", "kind")]),
    *(f"a\nid{s}text{s}kind\nb{s}c" for s in ",;\t"),
    *("id;text", "text;", 'a;"b', "SECRET;x", "SECRET|x"),
]
HEADERS = [
    *(["message"], ["message"], ["text"], ["", "message"], ["message", ""], ["", "text"]),
    *(["id", "text"], ["text", "kind"], ["id", "message", "kind"]),
]
TITLES = [[], [], [], [["Export"]], [["Export", ""]], [["Export"], [], ["May"]], [["", "Export"]]]


def save(path, rows, separator=","):
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([cell or None for cell in row])
        book.save(path)
    else:
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=separator).writerows(rows)
        path.write_bytes(buffer.getvalue().encode())
    return path


def reading(path, **flags):
    try:
        return Counter((record.text, record.label) for record in read_data(path, **flags).records)
    except InputError as error:
        message = str(error)
    assert "SECRET" not in message
    return None


def differ_by_one_record_at_most(before, after):
    return not before - after and (after - before).total() <= 1


@pytest.mark.parametrize(("name", "files"), [("a.csv", 300), ("a.tsv", 60), ("a.xlsx", 20)])
def test_one_more_row_changes_no_other(tmp_path_factory, name, files):
    rng, path, compared = random.Random(0), tmp_path_factory.mktemp("data") / name, 0
    for _ in range(files):
        header, separator = rng.choice(HEADERS), rng.choice(",,;\t|")
        top, ending = [*rng.choice(TITLES), header], rng.choice(["", "", "", ";x", ","])
        hostility = rng.choice([0, 0, 0.1])
        rows = [
            [
                rng.choice(HOSTILE) if rng.random() < hostility else f"SECRET {n}.{i}{ending}"
                for i in range(len(header))
            ]
            for n in range(rng.choice([0, 1, 2, 3, 6, 19, 20, 45]))
        ]
        flags = {}
        if rng.random() < 0.4:
            flags["text_column"] = "message" if "message" in header else "text"
            flags["label_column"] = "kind" if "kind" in header else None
        before = reading(save(path, top + rows, separator), **flags)
        for _ in range(0 if before is None else 6):
            # A sheet's row may also have a cell beside the table.
            cells = len(header) + (name == "a.xlsx" and rng.random() < 0.5)
            extra = [rng.choice(["text", rng.choice(HOSTILE)]) for _ in range(cells)]
            extra[rng.randrange(cells)] = rng.choice(HOSTILE)
            place = rng.choice([0, len(rows), rng.randint(0, len(rows))])
            longer = [*top, *rows[:place], extra, *rows[place:]]
            if (after := reading(save(path, longer, separator), **flags)) is not None:
                assert differ_by_one_record_at_most(before, after), (longer, separator, flags)
                compared += 1
    assert compared > 2 * files


@pytest.mark.parametrize(
    ("name", "rows", "place"),
    [
        ("a.csv", [["message"], [";text"], *([f"note {n}"] for n in range(300))], 1),
        ("a.csv", [["message"], ["a"], ["b"], ["id;text"]], 3),
        ("a.csv", [["", "message"], ["text", "x"], ["0", "a"], ["1", "b"]], 1),
        ("a.xlsx", [["message"], ["", "text"], ["a"], ["b"]], 1),
        ("a.xlsx", [["message"], ["a"], ["id", "text"], ["b"]], 2),
    ],
)
def test_a_record_like_a_header_is_refused_and_the_flag_settles_it(tmp_path, name, rows, place):
    before = reading(save(tmp_path / name, rows[:place] + rows[place + 1 :]))
    assert before.total() == len(rows) - 2
    with pytest.raises(InputError, match=f"first row or line {place + 1};.*--text-column"):
        read_data(save(tmp_path / name, rows))
    assert differ_by_one_record_at_most(before, reading(tmp_path / name, text_column="message"))


def test_a_column_that_may_be_a_table_is_refused_and_the_flag_settles_it(tmp_path):
    path = save(tmp_path / "a.csv", [["message"], ["1;a"], ["2;b"]])
    with pytest.raises(InputError, match=r"one column or a title.*--text-column"):
        read_data(path)
    assert set(reading(path, text_column="message")) == {("1;a", None), ("2;b", None)}


def test_of_two_records_like_a_header_under_a_title_neither_is_chosen(tmp_path):
    rows = [["Export"], ["", "message"], ["x", "text"], ["text", "x"], ["0", "a"], ["1", "b"]]
    with pytest.raises(InputError, match="--text-column"):
        read_data(save(tmp_path / "a.csv", rows))


def test_a_cell_beside_a_sheet_s_table_makes_no_record_a_repeated_header(tmp_path):
    path = save(tmp_path / "a.xlsx", [["text"], ["a"], ["text"], ["text"], ["b", "a note"]])
    assert reading(path).total() == 4


def test_a_record_on_another_sheet_does_not_choose_that_sheet(tmp_path):
    book = openpyxl.load_workbook(save(tmp_path / "a.xlsx", [["text"], ["a"]]))
    notes = book.create_sheet("notes")
    for row in (["message"], ["text"], ["b"]):
        notes.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="--sheet"):
        read_data(tmp_path / "a.xlsx")


@pytest.mark.parametrize("name", ["a.txt", "a.json", "a.jsonl"])
def test_one_more_record_changes_no_other_where_there_is_no_header(tmp_path, name):
    rng, path = random.Random(0), tmp_path / name
    values = [text for text in HOSTILE if "\n" not in text]
    if name != "a.txt":
        values += [{"text": "a"}, {"Text": 1.5}, {"message": "b"}, {"text": None}, 7, None]

    def read(items):
        lines = "\n".join(items if name == "a.txt" else map(json.dumps, items))
        path.write_bytes((json.dumps(items) if name == "a.json" else lines).encode())
        return reading(path)

    for _ in range(150):
        items = rng.choices(values, k=4)
        after = read(items)
        del items[rng.randrange(4)]
        before = read(items)
        assert None in (before, after) or differ_by_one_record_at_most(before, after)


@pytest.mark.parametrize(
    "content",
    [
        "Export\nid;text\n1;a\n2;b\n",
        "Export,,\nMay,,\n,,\nid,text,note\n1,a,\n2,b,\n",
        ",Export,\n,id,text\n,1,a\n,2,b\n",
        "Export\nvia,text\nmail,a\ntext,b\nvia,text\n",
        "Export, May\ntext\na\nb\n",
        "Export\n,text\n0,a\n1,b\n",
        "sep=;\ntext;note\na;\nb;x\n",
        ",message\n0,a\n,message\n0,b\n",
        "message,\na,\nb,\n",
    ],
)
def test_ordinary_files_need_no_flag(tmp_path, content):
    (tmp_path / "a.csv").write_text(content)
    assert reading(tmp_path / "a.csv") == Counter([("a", None), ("b", None)])


@pytest.mark.parametrize("first", [";) thanks", "call me;", ", and", "|x"])
def test_in_a_file_with_no_header_the_first_record_cannot_choose_a_separator(tmp_path, first):
    others = [f"note {n}" + " ; more | and, more" * (n % 5 == 0) for n in range(1, 60)]
    (path := tmp_path / "notes.csv").write_text("\n".join([first, *others]))
    with pytest.raises(InputError, match="may be a record"):
        read_data(path)
