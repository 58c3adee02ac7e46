"""Where bytes come from: a file, a compressed file, a folder, a zip archive or an open file."""

import glob
import hashlib
import io
import lzma
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from ..errors import InputError
from .tables import decoded
from .unpacking import DECOMPRESSORS, ZIP_FAULTS, Allowance, open_member

_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\noid ")
_BESIDE_THE_DATA = re.compile(
    r"(readme|licen[cs]e)(\.txt)?|dataset_(infos?|dict)\.json|state\.json"
)
_SPLIT = re.compile(r"(train|test|validation|valid|val|dev)(?![a-z])")


@dataclass(repr=False)
class Source:
    name: str  # for messages
    path: PurePath
    load: Callable[[], bytes | str]
    allowance: Allowance
    is_one_of_many: bool = False
    inode: tuple[int, int] | None = None  # with its device
    digest: bytes = b""  # a hash of the unpacked content, set by `read` if `is_one_of_many`

    def __str__(self) -> str:
        return self.name

    @property
    def suffix(self) -> str:
        """The suffix without that of any compression: .csv for a.csv.gz."""
        return self.plain_path.suffix.lower()

    @property
    def plain_path(self) -> PurePath:
        return _uncompressed(self.path)

    def read(self) -> bytes | str:
        content = self._unpacked()
        if self.is_one_of_many and isinstance(content, bytes):
            self.digest = hashlib.sha256(content).digest()
        return content

    def _unpacked(self) -> bytes | str:
        try:
            content = self.load()
        except OSError as error:
            cause = error.strerror or "it is damaged"
            raise InputError(f"cannot read {self}: {cause}; check the path") from None
        except UnicodeError:
            raise InputError(f"{self} is not in the encoding that it was opened with") from None
        except ZIP_FAULTS:
            raise InputError(f"cannot unpack {self}; it is damaged or has a password") from None
        if isinstance(content, str):
            _refuse_a_pointer(self, content[:100].encode(errors="replace"))
            return content
        _refuse_a_pointer(self, content)
        if (decompress := DECOMPRESSORS.get(self.path.suffix.lower())) is None:
            return content
        try:
            return self.allowance.unpack(lambda: decompress(io.BytesIO(content)))
        except (EOFError, OSError, lzma.LZMAError, zlib.error):
            raise InputError(
                f"cannot unpack {self}; it is damaged, or not a {self.path.suffix} file"
            ) from None

    def binary(self) -> bytes:
        if isinstance(content := self.read(), str):
            raise InputError(f"{self} is open as text; give its path")
        return content

    def text(self, encoding: str) -> str:
        if isinstance(content := self.read(), str):
            return content.removeprefix("\ufeff")
        return decoded(content, encoding, self.name)


def _refuse_a_pointer(source: Source, content: bytes) -> None:
    if _LFS_POINTER.match(content):
        raise InputError(f"{source} is a Git LFS pointer, not the data; run git lfs pull")


def _uncompressed(path: PurePath) -> PurePath:
    return path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path


def open_file(file: Any) -> Source:
    if not isinstance(name := getattr(file, "name", None), str | os.PathLike):
        raise InputError(
            "an open file with no name may hold any format; give a path, "
            "list(file) if each line is a text, or csv.DictReader(file)"
        )
    is_raw = isinstance(file, io.BufferedReader | io.FileIO)  # and not one that decompresses
    path = PurePath(name) if is_raw else _uncompressed(PurePath(name))
    return Source(str(name), path, file.read, Allowance(str(name)))


def sources(data: str | os.PathLike[str], suffixes: Collection[str]) -> list[Source]:
    """A folder, an archive or a pattern gives those of its files that have one of `suffixes`."""
    path = Path(data)
    allowance = Allowance(str(path))
    if os.path.isdir(data):  # noqa: PTH112, since Path raises for a long string
        found = (file for file in path.rglob("*") if not file.is_dir())
        files = [_on_disk(file, file.relative_to(path)) for file in found]
        return _members(path, files, suffixes, allowance)
    if not os.path.exists(data):  # noqa: PTH110
        is_pattern = "*" in path.name and _uncompressed(path).suffix.lower() in suffixes
        if is_pattern and (matches := glob.glob(os.fspath(data))):  # noqa: PTH207
            files = [_on_disk(file, file) for file in map(Path, matches)]
            files.sort(key=lambda file: Path(*file.path.parts[-2:]))
            return _of_one_kind(path, _as_sources(path, files, allowance))
        if isinstance(data, str):
            # The string is not repeated, since it may be a private text passed by mistake.
            raise InputError("the data file does not exist; give its path, or a list of texts")
    source = Source(str(path), path, path.read_bytes, allowance)
    if path.suffix.lower() != ".zip":
        return [source]
    try:
        archive = zipfile.ZipFile(io.BytesIO(source.binary()))
    except zipfile.BadZipFile:
        raise InputError(f"cannot unpack {path}; it is damaged, or not a .zip file") from None
    members = _members(path, _in_archive(path, archive, suffixes, allowance), suffixes, allowance)
    if len(members) > 1:
        return members
    # If a lone .txt were read by lines, adding a second file would change what a record is.
    if members[0].suffix == ".txt":
        raise InputError(
            f"{path} holds one .txt file, which may be one record or a record to a line; unpack it"
        )
    return [replace(members[0], name=str(path))]


class _File(NamedTuple):
    path: Path
    load: Callable[[], bytes]
    inode: tuple[int, int] | None = None


def _on_disk(file: Path, path: Path) -> _File:
    with suppress(OSError):  # reading the file will report the error
        if (status := file.stat()).st_ino:  # some network drives have none
            return _File(path, file.read_bytes, (status.st_dev, status.st_ino))
    return _File(path, file.read_bytes)


def _in_archive(
    path: Path, archive: zipfile.ZipFile, suffixes: Collection[str], allowance: Allowance
) -> list[_File]:
    files = (member for member in archive.infolist() if not member.filename.endswith("/"))
    members = [member for member in files if _is_data(Path(member.filename), suffixes)]
    if any(stat.S_ISLNK(member.external_attr >> 16) for member in members):
        raise InputError(f"{path} holds a link in place of a data file; remove the link")
    allowance.check(sum(member.file_size for member in members))
    openers = ((member.filename, partial(open_member, archive, member)) for member in members)
    return [_File(Path(name), partial(allowance.unpack, opener)) for name, opener in openers]


def _as_sources(folder: Path, files: Iterable[_File], allowance: Allowance) -> list[Source]:
    # A file may be named after a person, so a message gives its number.
    return [
        Source(f"{folder}, file {number} in order of name", path, load, allowance, True, inode)
        for number, (path, load, inode) in enumerate(files, 1)
    ]


def _is_data(path: Path, suffixes: Collection[str]) -> bool:
    is_hidden = any(part.startswith((".", "~$", "__MACOSX", "_temporary")) for part in path.parts)
    is_known = _uncompressed(path).suffix.lower() in suffixes
    return is_known and not (is_hidden or _BESIDE_THE_DATA.fullmatch(path.name.lower()))


def _members(
    folder: Path, files: Iterable[_File], suffixes: Collection[str], allowance: Allowance
) -> list[Source]:
    data = (file for file in files if _is_data(file.path, suffixes))
    members = _as_sources(folder, sorted(data, key=lambda file: file.path), allowance)
    if not members:
        raise InputError(f"{folder} holds no file whose name ends in {', '.join(suffixes)}")
    _of_one_kind(folder, members)
    starts = (_SPLIT.match(part.lower()) for member in members for part in member.path.parts)
    splits = sorted({start[1] for start in starts if start})
    if len(splits) > 1 and members[0].suffix != ".txt":
        raise InputError(
            f"{folder} holds the splits {', '.join(splits)}; name one file or folder, "
            f"or give a pattern in quotes, such as 'FOLDER/train*{members[0].path.suffix}'"
        )
    return members


def _of_one_kind(folder: Path, members: list[Source]) -> list[Source]:
    if len(kinds := sorted({member.suffix for member in members})) > 1:
        raise InputError(
            f"{folder} holds files of several kinds ({', '.join(kinds)}); "
            f"name one file, or give a pattern in quotes, such as 'FOLDER/*{kinds[0]}'"
        )
    return members
