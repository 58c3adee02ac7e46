"""Syncs files, folders and SQLite commits, so that they survive a power cut."""

import errno
import os
import sqlite3
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

# Windows opens no folder, and some file systems sync none.
_CANNOT_SYNC = (errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOTSUP)


def sync_file(descriptor: int) -> None:
    """Flush a file to the disk. On macOS, fsync alone leaves the data in the drive's cache."""
    if sys.platform != "win32" and hasattr(fcntl, "F_FULLFSYNC"):
        with suppress(OSError):  # not every file system has it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Flush a folder's entries. Until then, a power cut can lose a new or renamed file."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync_file(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def make_folder(folder: Path, mode: int = 0o777, exist_ok: bool = True) -> None:
    missing = [path for path in (folder, *folder.absolute().parents) if not path.exists()]
    folder.mkdir(mode, parents=True, exist_ok=exist_ok)
    for path in missing:
        sync_folder(path.parent)


def sync_commits(db: sqlite3.Connection) -> None:
    """Make commits durable. A commit deletes the journal, and EXTRA syncs that deletion too."""
    db.execute("PRAGMA synchronous = EXTRA")
    db.execute("PRAGMA fullfsync = ON")
