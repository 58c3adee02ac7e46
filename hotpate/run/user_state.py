"""What hotpate remembers between runs, in the user's state folder. It is private."""

import hashlib
from pathlib import Path

from platformdirs import user_state_path

from hotpate.accounting.durability import make_folder


def state_file(kind: str, key: bytes) -> Path:
    """The file of one `kind` that belongs to `key`. It need not exist."""
    return user_state_path("hotpate", False) / kind / hashlib.sha256(key).hexdigest()[:24]


def make_room_for(file: Path) -> None:
    make_folder(file.parent, 0o700)
