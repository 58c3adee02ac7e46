"""Assigns cache slots to the tokens of unfinished records. A common prefix shares its slots."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from torch import Tensor

from ...prompts.tokens import common_start

Prefix = tuple[int, ...]  # the public tokens of a record so far

_SPARE_DEPTH = 2  # few records share a longer opening
_MOST_SPARES = 8
ROOT = -1  # the token of the empty prefix


def count_nodes(prefixes: Sequence[Prefix]) -> int:
    """The size of the tree that holds `prefixes`, its root included."""
    shared = sum(common_start(*pair) for pair in pairwise(sorted(prefixes)))
    return 1 + sum(map(len, prefixes)) - shared


@dataclass(eq=False, slots=True)
class Node:
    """One prefix. `slot` is where its last token is cached, and `state` the output there."""

    parent: "Node | None"
    token: int
    depth: int
    slot: int = field(init=False)
    state: Tensor = field(init=False)

    def path(self) -> Iterator[int]:
        """The slots of this node and of its ancestors."""
        node: Node | None = self
        while node is not None:
            yield node.slot
            node = node.parent


class PrefixTree:
    """Gives each prefix a slot. It depends on public tokens alone."""

    def __init__(self) -> None:
        # By parent and token. The most recently needed come last, and a parent after its children.
        self._nodes: dict[tuple[Node | None, int], Node] = {}

    def hold(self, prefixes: Sequence[Prefix], capacity: int) -> tuple[list[Node], list[Node]]:
        """The node of each prefix, and all the nodes that are new, parents first."""
        needed: dict[tuple[Node | None, int], Node] = {}
        ends = []
        for prefix in prefixes:
            node = None
            for depth, token in enumerate((ROOT, *prefix)):
                key = (node, token)
                node = needed[key] = needed.get(key) or self._nodes.get(key) or Node(*key, depth)
            assert node is not None
            ends.append(node)
        ordered = sorted(needed.items(), key=lambda item: item[1].depth)
        fresh = [node for key, node in ordered if key not in self._nodes]
        # Short openings are kept for later records while there is room.
        idle = [
            (key, node)
            for key, node in reversed(self._nodes.items())
            if key not in needed and node.depth <= _SPARE_DEPTH
        ]
        kept = dict(reversed(idle[: min(_MOST_SPARES, capacity - len(needed))]))
        taken = {node.slot for key, node in self._nodes.items() if key in needed or key in kept}
        free = (slot for slot in range(capacity) if slot not in taken)
        for node, slot in zip(fresh, free, strict=False):
            node.slot = slot
        self._nodes = kept | dict(reversed(ordered))
        return ends, fresh
