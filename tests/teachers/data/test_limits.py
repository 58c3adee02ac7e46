"""A small file that unpacks to more than memory holds is refused, in little memory."""

import bz2
import gzip
import io
import lzma
import os
import subprocess
import sys
import zipfile

import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from hotpate.teachers.data import unpacking, workbooks
from hotpate.teachers.data.records import read_data
from hotpate.teachers.errors import InputError

PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}
METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
UNDER_A_CAP = """
import resource, sys
import psutil, pyarrow.compute, pyarrow.parquet, python_calamine
from hotpate.teachers.data import records, unpacking
from hotpate.teachers.errors import InputError

cap = psutil.Process().memory_info().vms + 800_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
unpacking.MAX_UNPACKED_BYTES = int(sys.argv[1])
for path in sys.argv[2:]:
    try:
        print(len(records.read_data(path).records))
    except InputError as error:
        print(error)
"""


def assert_refused_under_a_cap(paths, cause, limit=unpacking.MAX_UNPACKED_BYTES):
    if sys.platform != "linux":
        pytest.skip("only Linux enforces RLIMIT_AS")
    # These keep the allocators from reserving address space that they do not use.
    env = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_ARENA_MAX": "1"}
    command = [sys.executable, "-c", UNDER_A_CAP, str(limit), *map(str, paths)]
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    assert [cause in line for line in done.stdout.splitlines()] == [True] * len(paths), done.stdout


def saved(path, content):
    path.write_bytes(content)
    return path


def texts(data):
    return [record.text for record in read_data(data).records]


def zipped(members, method=zipfile.ZIP_DEFLATED, declared=None):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
            archive.getinfo(name).file_size = declared or len(content)
    return buffer.getvalue()


def workbook(old=b"", new=b"", declared=None):
    """Of two rows, with `old` replaced in its XML."""
    book = openpyxl.Workbook()
    book.active.append(["text"])
    book.active.append(["one"])
    book.save(buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as archive:
        members = {name: archive.read(name).replace(old, new) for name in archive.namelist()}
    return zipped(members, declared=declared)


def test_compressed_files(tmp_path):
    paths = [
        saved(tmp_path / f"a.csv.{suffix}", pack(b"a" * 2**22) * 1000)
        for suffix, pack in PACKERS.items()
    ]
    assert_refused_under_a_cap(paths, "unpacks to more than 0.02 GB", limit=20_000_000)


def test_files_past_the_real_limit(tmp_path):
    repeated = pa.table({"text": pa.DictionaryArray.from_arrays([0] * 5000, ["a" * 900_000])})
    pq.write_table(repeated, tmp_path / "repeated.parquet", store_schema=False)
    pyarrow.feather.write_feather(repeated, tmp_path / "repeated.arrow")
    nulls = pa.table({"text": pa.nulls(60_000_000)})
    pq.write_table(nulls, tmp_path / "nulls.parquet")
    pyarrow.feather.write_feather(nulls, tmp_path / "nulls.arrow")
    saved(tmp_path / "a.csv.zst", PACKERS["zst"](b"a" * 2**22) * 1000)
    saved(tmp_path / "a.zip", zipped({"a.csv": b"a", "b.csv": b"b"}, declared=1_500_000_000))
    saved(tmp_path / "a.xlsx", workbook(declared=1_500_000_000))
    assert_refused_under_a_cap(list(tmp_path.iterdir()), "unpacks to more than 2 GB")


def test_a_sheet_s_extent(tmp_path):
    strays = [
        b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>',
        b"<row r='1048576'><c t='inlineStr' r='xfd1048576'><is><t>a</t></is></c></row>",
        b'<row r="1048576">' + b"<c/>" * 16_000 + b"<c><v>1</v></c></row>",
    ]
    paths = [
        saved(tmp_path / f"{n}.xlsx", workbook(b"</sheetData>", stray + b"</sheetData>"))
        for n, stray in enumerate(strays)
    ]
    assert_refused_under_a_cap(paths, "more than 50,000,000 cells")


def test_far_styles_and_wide_merges_are_read(tmp_path, monkeypatch):
    styled = b'<row r="1048576"><c r="XFD1048576" s="0"/></row></sheetData>'
    merged = b'<mergeCells><mergeCell ref="B1:XFD1048576"/></mergeCells>'
    path = saved(tmp_path / "a.xlsx", workbook(b"</sheetData>", styled + merged))
    assert texts(path) == ["one"]
    monkeypatch.setattr(workbooks, "MAX_MERGED_ROWS", 1)
    with pytest.raises(InputError, match="merged cells"):
        read_data(path)


@pytest.mark.parametrize("method", METHODS)
def test_an_archive_s_true_size_counts(tmp_path, monkeypatch, method):
    members = {"a.txt": b"a" * 600, "b.txt": b"b" * 600}
    path = saved(tmp_path / "a.zip", zipped(members, method, declared=1))
    assert texts(path) == ["a" * 600, "b" * 600]
    monkeypatch.setattr(unpacking, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more"):
        read_data(path)


def test_a_workbook_s_true_size_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "MAX_UNPACKED_BYTES", 100_000)
    content = workbook(b"</sheetData>", b" " * 100_000 + b"</sheetData>", declared=1)
    with pytest.raises(InputError, match="unpacks to more"):
        read_data(saved(tmp_path / "a.xlsx", content))


@pytest.mark.parametrize("suffix", PACKERS)
def test_large_data_is_measured_and_then_read_whole(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(unpacking, "_KEPT_UNMEASURED", 20_000)
    path = saved(tmp_path / f"a.txt.{suffix}", PACKERS[suffix](b"one\n" * 10_000))
    assert texts(path) == ["one"] * 10_000


def test_only_the_columns_that_are_read_count(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "MAX_UNPACKED_BYTES", 10_000)
    pq.write_table(pa.table({"image": [b"a" * 20_000], "text": ["one"]}), tmp_path / "a.parquet")
    assert texts(tmp_path / "a.parquet") == ["one"]


@pytest.mark.parametrize("compression", ["uncompressed", "lz4", "zstd"])
@pytest.mark.parametrize("writer", ["write_ipc", "write_ipc_stream"])
def test_arrow_files_within_the_limit_are_read(tmp_path, writer, compression):
    frame = pl.DataFrame({"text": ["one" * 9], "kind": pl.Series(["a"], dtype=pl.Categorical)})
    getattr(frame, writer)(tmp_path / "a.arrow", compression=compression)
    assert read_data(tmp_path / "a.arrow", label_column="kind").records[0].label == "a"


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        ([("a", "b")], pa.map_(pa.string(), pa.string())),
        (["a"], pa.large_list(pa.large_string())),
        (["a"], pa.list_(pa.string(), 1)),
        ({"a": ["b"]}, pa.struct({"a": pa.list_(pa.string())})),
        ("a", pa.dictionary(pa.int8(), pa.string())),
        ("a", pa.string_view()),
        ("{}", pa.json_()),
        (None, pa.string()),
    ],
    ids=str,
)
def test_measuring_changes_no_value(tmp_path, value, kind):
    table = pa.table({"text": ["one"], "more": pa.array([value], kind)})
    pq.write_table(table, tmp_path / "a.parquet")
    pyarrow.feather.write_feather(table, tmp_path / "a.arrow")
    expected = read_data(table, fields=["text", "more"]).records
    for path in tmp_path.iterdir():
        assert read_data(path, fields=["text", "more"]).records == expected
