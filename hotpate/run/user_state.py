"""What hotpate remembers between runs, in the user's state folder. It is private."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import msgspec
from platformdirs import user_state_path

from hotpate.accounting.durability import make_folder
from hotpate.files import replace_file
from hotpate.release.output import RECEIPT
from hotpate.state.contents import Header


def state_file(kind: str, key: bytes) -> Path:
    """The file of one `kind` that belongs to `key`. It need not exist."""
    return user_state_path("hotpate", False) / kind / hashlib.sha256(key).hexdigest()[:24]


def make_room_for(file: Path) -> None:
    make_folder(file.parent, 0o700)


def remember_finished(out: Path, header: Header) -> None:
    """The data's fingerprint is private, so it stays here, under the hash of the run's receipt.

    Where this folder cannot be written, a later `--resume` on the finished run is refused.
    """
    with suppress(OSError):
        make_room_for(file := _finished_file(out))
        replace_file(file, json.dumps(msgspec.to_builtins(header)).encode(), mode=0o600)


def finished_header(out: Path) -> Header | None:
    file = _finished_file(out)
    return msgspec.convert(json.loads(file.read_bytes()), Header) if file.exists() else None


def _finished_file(out: Path) -> Path:
    return state_file("finished", (out / RECEIPT).read_bytes())
