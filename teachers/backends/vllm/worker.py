"""Methods that vLLM mixes into each worker, by which sums are opened and read.

None of them raises: vLLM would leave the other workers' replies in their queues, and take those for
the answers to its next call.
"""

from contextlib import suppress
from typing import Any

from .open_sums import OpenSums
from .processor import VoteProcessor
from .sums import Part, Sum


class SumsExtension:
    def hotpate_open_sum(self, opening: dict[str, Any]) -> bool:
        with suppress(Exception):
            if sums := _sums_of(self):
                sums.open(Sum.parsed(opening))
                return True
        return False

    def hotpate_take_sum(self, key: str) -> Part | None:
        with suppress(Exception):
            if sums := _sums_of(self):
                return sums.take(key)
        return None

    def hotpate_drop_sums(self, keys: list[str]) -> None:
        with suppress(Exception):
            if sums := _sums_of(self):
                for key in keys:
                    sums.drop(key)


def _sums_of(worker: Any) -> OpenSums | None:
    """Every tensor-parallel worker sees all the logits, so only the first of them keeps sums."""
    from vllm.distributed import get_pcp_group, get_pp_group, get_tp_group

    is_first = get_tp_group().is_first_rank and get_pcp_group().is_first_rank
    if not (is_first and get_pp_group().is_last_rank):
        return None
    processors = worker.model_runner.sampler.logits_processors
    return next(
        (processor.sums for processor in processors if isinstance(processor, VoteProcessor)), None
    )
