"""Says which teachers vote on each unfinished record. It goes by released answers alone."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from hotpate.accounting.errors import BudgetExhausted
from hotpate.mechanisms.protocol import Session


@dataclass(eq=False)
class Block:
    """Teachers, and the session that spends their budget."""

    teachers: Any = field(repr=False)  # private
    session: Session
    attempts: float = math.inf  # that it may make
    attempts_made: float = 0

    @property
    def attempts_left(self) -> float:
        return self.attempts - self.attempts_made


class Blocks:
    """A cohort's blocks: one for standing teachers, and many in turn for sampled ones.

    A record has a block to itself while there are enough. If that one is spent, the record goes on
    with another, and a block that outlasts its record serves the next. So no budget is lost.
    """

    def __init__(self, draw: Callable[[], Block], count: int = 1) -> None:
        """`draw` pays for a new block and loads it. It is called `count` times at most."""
        self._draw, self._undrawn = draw, count
        self._open: list[Block] = []
        self._by_draft: dict[Hashable, Block] = {}

    def block_for(self, draft: Hashable) -> Block | None:
        """None if all are spent."""
        if draft not in self._by_draft:
            idle = [block for block in self._open if block not in self._by_draft.values()]
            if not idle and self._undrawn:
                idle = self._new()
            if not self._open:
                return None
            self._by_draft[draft] = max(idle or self._open, key=lambda block: block.attempts_left)
        return self._by_draft[draft]

    def spend(self, block: Block, attempts: float) -> None:
        block.attempts_made += attempts
        if not block.attempts_left > 0 and block in self._open:
            self._open.remove(block)
            self._by_draft = {d: b for d, b in self._by_draft.items() if b is not block}

    def leave(self, draft: Hashable) -> None:
        self._by_draft.pop(draft, None)

    def _new(self) -> list[Block]:
        self._undrawn -= 1
        try:
            self._open.append(self._draw())
        except BudgetExhausted:
            self._undrawn = 0
            return []
        return self._open[-1:]
