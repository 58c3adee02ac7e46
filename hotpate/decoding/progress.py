"""What the data's owner sees on standard error. Its timing lies outside the promise."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from hotpate.terminal import printable

Listener = Callable[[str, float], object]  # hears a stage's name, and the share of it that is done

_BAR = "{desc}: {percentage:3.0f}% |{bar}| {elapsed} so far, {remaining} left"
_SECONDS_UNSEEN = 2  # for work of unknown length


class Progress:
    def __init__(self, quiet: bool, listener: Listener | None = None) -> None:
        self._quiet, self._listener = quiet, listener

    def say(self, message: str) -> None:
        if not self._quiet:
            print(printable(message), file=sys.stderr)

    @contextmanager
    def bar(self, total: float, stage: str, done: float = 0) -> Iterator[None]:
        """It shows shares alone, so `total` may be private."""
        self._stage, self._total, self._done = stage, max(total, 1e-9), done
        self._bar = self._tqdm(stage, total=1, initial=done / self._total, bar_format=_BAR)
        with self._bar:
            self.advance()
            yield

    def count(self, done: float) -> None:
        """Work that the next `advance` shows."""
        self._done += done

    def advance(self, done: float = 0, under_way: float = 0) -> None:
        """By work that is `done`. Work that is only `under_way` is not added up."""
        self._done += done
        share = min(1, max(self._bar.n, (self._done + under_way) / self._total))
        self._bar.update(share - self._bar.n)
        self._bar.n = share  # which a quiet bar does not keep
        if self._listener:
            self._listener(self._stage, round(share, 2))  # an exact share would give the total

    @contextmanager
    def waiting(self, stage: str) -> Iterator[Callable[[], None]]:
        """For work of unknown length, which calls the result now and then."""
        layout = "{desc}: {elapsed} so far"
        with self._tqdm(stage, bar_format=layout, delay=_SECONDS_UNSEEN) as clock:
            yield lambda: clock.update() and None

    def _tqdm(self, stage: str, **options: object) -> tqdm:
        seconds = 0.5 if sys.stderr.isatty() else 30
        timing = {"mininterval": seconds, "maxinterval": seconds, "miniters": 0, "smoothing": 0}
        return tqdm(desc=stage, disable=self._quiet, **timing, **options)
