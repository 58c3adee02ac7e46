"""A text file's lines, whichever way they end."""

import io
import re
from collections.abc import Callable, Iterator

from ..errors import InputError
from .sources import Source

_BARE_RETURN = re.compile(r"\r(?!\r?\n)")  # some programs on Windows end a line in \r\r\n
_LINE_END = re.compile(rf"({_BARE_RETURN.pattern})|\r\n?|\n")


class Lines:
    """Iterating starts from the top, with every line's end made \\n."""

    def __init__(self, source: Source, encoding: str) -> None:
        text = source.text(encoding)
        self.source = source
        self._buffer = io.StringIO(text, newline=None)
        is_mixed = "\n" in text and _BARE_RETURN.search(text)
        ends = enumerate(_LINE_END.finditer(text) if is_mixed else (), 1)
        self._ending_in_return = {number for number, end in ends if end[1]}

    def __iter__(self) -> Iterator[str]:
        self._buffer.seek(0)
        return self._buffer

    def ends_checker(self, first: int | None = None) -> Callable[[int], None]:
        """A function to call with each row's last line, which refuses mixed line endings.

        All rows but the last must end as the first does. Otherwise a carriage return within one
        text would split it into two units.
        """
        previous = first

        def check(line: int) -> None:
            nonlocal first, previous
            first = first or line
            returns = self._ending_in_return
            if previous and (previous in returns) != (first in returns):
                raise InputError(
                    f"{self.source}, line {previous if previous in returns else first} ends in a "
                    "bare carriage return and other lines do not, so a text may have been split; "
                    "remove the line breaks within texts, or put such texts in quotes in a .csv"
                )
            previous = line

        return check

    def filled(self, checks_ends: bool = True) -> Iterator[tuple[int, str]]:
        check = self.ends_checker()
        for number, raw in enumerate(self, 1):
            # A byte-order mark goes from every line, so a record reads the same first or later.
            if (line := raw.lstrip("\ufeff")).strip():
                if checks_ends:
                    check(number)
                yield number, line
