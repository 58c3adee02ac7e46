"""Chooses the size of a sample of teachers, and the cap of its block. It sees only public sizes."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotpate.accounting.cost import Cost, affordable
from hotpate.config.groups import AggregationOptions
from hotpate.mechanisms.blocks import TeacherSampling, block_price
from hotpate.mechanisms.protocol import Mechanism

# A smaller sample's true size strays too far from the planned one, and so does its mean.
_SMALLEST_SAMPLE, _SMALLEST_CHOSEN_SAMPLE = 24, 48
_HIGHEST_CHOSEN_RATE = 1 / 3  # above it a sample saves little time, and loses spare tokens
_SAMPLE_SIZES = np.unique(np.round(2 ** np.arange(math.log2(_SMALLEST_CHOSEN_SAMPLE), 14, 1 / 8)))
_BLOCK_TOKENS = np.unique(np.round(2 ** np.arange(0, 12, 1 / 6)))
# More blocks than are needed make up for dropped records and for a crash. Without a limit, the
# aggregator would spend all of them on less noise, and load many more samples than were planned.
_SPARE_SHARE, _SPARE_BLOCKS = 0.25, 8
_AMPLE_RHO = 1e6  # buys so many tokens that rounding their number does not matter


class Blocks(NamedTuple):
    mechanism: Mechanism  # of one block
    sampling: TeacherSampling


@dataclass(frozen=True)
class BlockPlanner:
    """Compares the samples and caps with which a group of `units` could spend `rho`.

    The price of a block climbs steeply with its cap, and a larger sample needs less of a cap for
    the same tokens. So the search weighs more teachers at every token against more frequent loads.
    """

    aggregation: AggregationOptions
    units: int
    units_per_teacher: int
    teachers: int | None  # if the user chose their number
    rho: float
    orders: tuple[float, ...]

    @cached_property
    def _sizes(self) -> NDArray[np.int64]:
        sizes = np.array([self.teachers] if self.teachers else _SAMPLE_SIZES, np.int64)
        most_units = self.units * (1 if self.teachers else _HIGHEST_CHOSEN_RATE)
        return sizes[(sizes >= _SMALLEST_SAMPLE) & (sizes * self.units_per_teacher < most_units)]

    @cached_property
    def _caps(self) -> NDArray[np.float64]:
        """The ρ of a block, as [sample sizes, tokens in a block]."""
        ample = [self.aggregation.calibrate(int(m), Cost(_AMPLE_RHO)).tokens for m in self._sizes]
        return np.outer(_AMPLE_RHO / np.clip(ample, 1e-9, 1e18), _BLOCK_TOKENS) * (1 + 1e-9)

    @cached_property
    def _tokens(self) -> NDArray[np.float64]:
        """The tokens of all the blocks that the budget pays for, in the layout of `_caps`."""
        rates = self._sizes[:, None] * self.units_per_teacher / self.units
        blocks = np.floor(self.rho * (1 - 1e-9) / block_price(rates, self._caps, self.orders))
        return np.asarray(blocks * _BLOCK_TOKENS)

    @property
    def most_tokens(self) -> float:
        return float(self._tokens.max(initial=0))

    def cheapest(self, paid: float, written: float, length: float) -> Blocks | None:
        """The blocks with the fewest forward passes, among those that pay for `paid` tokens.

        A teacher runs for each of the `written` tokens. In a new block it first reads its prompt,
        and on average half of an unfinished record. Both have about `length` tokens.
        """
        needed = np.ceil(paid / _BLOCK_TOKENS)
        passes = self._sizes[:, None] * (written + needed * 1.5 * length)
        passes[self._tokens < max(1, paid)] = np.inf
        if not np.isfinite(passes).any():
            return None
        row, column = np.unravel_index(passes.argmin(), passes.shape)
        teachers, cap = int(self._sizes[row]), float(self._caps[row, column])
        mechanism = self.aggregation.calibrate(teachers, Cost(cap))
        if mechanism.tokens < _BLOCK_TOKENS[column]:  # its tokens are not in proportion to its cap
            return None
        rate = teachers * self.units_per_teacher / self.units
        blocks = min(
            affordable(TeacherSampling(rate, cap, 1, self.orders).block_cost, self.rho),
            math.ceil((1 + _SPARE_SHARE) * needed[column]) + _SPARE_BLOCKS,
        )
        return Blocks(mechanism, TeacherSampling(rate, cap, blocks, self.orders))


# A plan is tried with many numbers of records, and each try needs the same table.
block_planner = lru_cache(maxsize=512)(BlockPlanner)
