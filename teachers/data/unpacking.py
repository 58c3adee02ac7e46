"""Unpacks compressed data within a limit, since a small file can hold more than any memory."""

import bz2
import copy
import gzip
import io
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ..errors import InputError

MAX_UNPACKED_BYTES = 2_000_000_000
ZIP_FAULTS = (EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_KEPT_UNMEASURED = 100_000_000
_CHUNK = 2**14  # small, since zipfile unpacks this much of an LZMA member at once


def _open_zstd(file: io.BytesIO) -> Any:
    import pyarrow

    return pyarrow.input_stream(file, compression="zstd")


DECOMPRESSORS: dict[str, Callable[[io.BytesIO], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
}


class Allowance:
    """The bytes that the files of one dataset may unpack to, all together."""

    def __init__(self, name: str) -> None:
        self._name, self._left = name, MAX_UNPACKED_BYTES

    def check(self, size: int) -> None:
        if size > self._left:
            raise InputError(
                f"{self._name} unpacks to more than {MAX_UNPACKED_BYTES / 1e9:g} GB; give a part "
                "of the data, or save it as plain .csv or .jsonl files"
            )

    def spend(self, size: int) -> None:
        self.check(size)
        self._left -= size

    def chunks(self, open_stream: Callable[[], Any]) -> Iterator[bytes]:
        with open_stream() as stream:
            for chunk in iter(partial(stream.read, _CHUNK), b""):
                self.spend(len(chunk))
                yield chunk

    def unpack(self, open_stream: Callable[[], Any]) -> bytes:
        """Unpack a stream. A large one is measured first, so a refusal takes little memory."""
        kept, size = [], 0
        for chunk in self.chunks(open_stream):
            if (size := size + len(chunk)) <= _KEPT_UNMEASURED:
                kept.append(chunk)
        if size <= _KEPT_UNMEASURED:
            return b"".join(kept)
        kept.clear()
        with open_stream() as stream:
            return bytes(stream.read())


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    """A stream of all that the member holds, whatever size the archive declares for it."""
    member = copy.copy(member)
    member.file_size = sys.maxsize
    if member.compress_type != zipfile.ZIP_BZIP2:
        return archive.open(member)
    # zipfile would unpack gigabytes from one chunk. bz2 has a checksum too.
    member.compress_type = zipfile.ZIP_STORED
    del member.CRC
    return bz2.open(archive.open(member))
