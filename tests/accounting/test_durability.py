import errno
import fcntl
import os
import sqlite3
from pathlib import Path

import pytest

import hotpate
from hotpate.accounting.budget import Budget
from hotpate.accounting.ledger import Ledger
from hotpate.files import replace_file
from hotpate.mechanisms.noise import Noise


@pytest.fixture
def synced(monkeypatch):
    """As on macOS. Lists what was fully synced, by inode, with a folder's names at that moment."""

    def full_sync(descriptor, command):
        assert command == fcntl.F_FULLFSYNC
        is_folder = Path(f"/dev/fd/{descriptor}").is_dir()
        found[os.fstat(descriptor).st_ino] = os.listdir(descriptor) if is_folder else None  # noqa: PTH208

    found = {}
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full_sync)
    return found


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.slow
def test_every_name_and_commit_is_on_disk_before_noise_is_used(
    synced, tiny_folder, tmp_path, monkeypatch
):
    def connect(*arguments, **options):
        connections.append(honest_connect(*arguments, **options))
        return connections[-1]

    def add_gaussian(*arguments):
        for path in root.rglob("*"):
            assert path.name in synced[path.parent.stat().st_ino] or "-journal" in path.name
        for db in connections[-2:]:  # the state and the ledger
            pragmas = (db.execute(f"PRAGMA {name}") for name in ("fullfsync", "synchronous"))
            assert [cursor.fetchone() for cursor in pragmas] == [(1,), (3,)]
        draws.append(1)
        return honest(*arguments)

    honest, honest_connect, connections, draws = Noise.add_gaussian, sqlite3.connect, [], []
    (tmp_path / "template.txt").write_text("Note: {record}\nAnother:")
    (root := tmp_path / "root").mkdir()
    monkeypatch.setattr(sqlite3, "connect", connect)
    monkeypatch.setattr(Noise, "add_gaussian", add_gaussian)
    Ledger.create(Budget.of(80, 1e-6), root / "book.db").close()
    assert synced[root.stat().st_ino] == ["book.db"]
    options = {"epsilon": 60, "num_records": 2, "max_tokens": 2, "quiet": True}
    options |= {"model": tiny_folder, "template": tmp_path / "template.txt"}
    hotpate.generate(["a note"] * 20, out=root / "a/b/out", state=root / "c/state", **options)
    assert draws


def test_a_replaced_file_and_its_name_are_synced(synced, tmp_path):
    replace_file(tmp_path / "file", b"text")
    assert synced == {(tmp_path / "file").stat().st_ino: None, tmp_path.stat().st_ino: ["file"]}


@pytest.mark.parametrize("code", [errno.EINVAL, errno.EIO])
def test_a_folder_that_cannot_be_synced_is_no_error_but_a_failing_disk_is(
    tmp_path, monkeypatch, code
):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "fcntl", fail)
    monkeypatch.setattr(os, "fsync", fail)
    if code == errno.EINVAL:
        Ledger.create(Budget.of(1, 1e-6), tmp_path / "book.db").close()
    else:
        with pytest.raises(OSError, match=os.strerror(code)):
            Ledger.create(Budget.of(1, 1e-6), tmp_path / "book.db")
