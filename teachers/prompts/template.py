"""The text around a teacher's records, and the public prompt that goes with it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..data.tables import read_text
from ..errors import InputError

_RECORD = "{record}"
_PUBLIC_MARK = "\n--- public ---\n"


@dataclass(frozen=True)
class Template:
    """A teacher's prompt is `before`, its records, `after`. The model writes on from there."""

    before: str
    after: str
    public: str

    @classmethod
    def parse(cls, source: str) -> Self:
        teacher, _, public = source.partition(_PUBLIC_MARK)
        if teacher.count(_RECORD) != 1 or _RECORD in public:
            raise InputError(f"a template must hold {_RECORD} exactly once, where a record goes")
        # An editor ends a file with a line break, whether or not its author wants one.
        before, after = teacher.removesuffix("\n").split(_RECORD)
        if not after:
            raise InputError(f'a template needs a cue after {_RECORD}, such as a line "Another:"')
        return cls(before, after, public.removesuffix("\n") or before + after)

    @classmethod
    def read(cls, path: str) -> Self:
        """Parse the file at `path`, or `path` itself if it is a template's text."""
        source = path if _RECORD in path else read_text(Path(path))
        return cls.parse("\n".join([*source.splitlines(), ""]))

    def uses(self, placeholder: str) -> bool:
        return any(f"{{{placeholder}}}" in part for part in (self.before, self.after, self.public))

    def filled(self, describe: str, label: str) -> "Template":
        """Fill in {describe} and {label}. Other braces, and braces in the values, stay as text."""
        values = {"describe": one_line(describe), "label": one_line(label)}
        return Template(
            *(
                re.sub(r"\{(describe|label)\}", lambda found: values[found[1]], part)
                for part in (self.before, self.after, self.public)
            )
        )

    @property
    def separator(self) -> str:
        """The text between a teacher's records. It repeats the template's line around each one."""
        if self.before.endswith("\n") and self.after.endswith("\n"):
            return self.after  # the record has its lines to itself
        return self.after.partition("\n")[0] + "\n" + self.before.rpartition("\n")[2]


def one_line(text: str) -> str:
    return " ".join(text.split())
