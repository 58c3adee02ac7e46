"""What the data's owner sees on standard error. Its timing lies outside the promise."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

_BAR = "{n_fmt}/{total_fmt} records |{bar}| {elapsed} so far, {remaining} left"


class Progress:
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet

    def say(self, message: str) -> None:
        if not self._quiet:
            print(message, file=sys.stderr)

    @contextmanager
    def bar(self, records: int) -> Iterator[None]:
        seconds = 0.5 if sys.stderr.isatty() else 30
        self._bar = tqdm(
            total=records,
            disable=self._quiet,
            bar_format=_BAR,
            mininterval=seconds,
            maxinterval=seconds,
            miniters=0,
            smoothing=0,
        )
        with self._bar:
            yield

    def advance(self, records: int = 0) -> None:
        self._bar.update(records)
