"""Refuses, before any charge, a run that is doomed or whose promise would be false."""

import math
from collections.abc import Sequence

from hotpate.accounting.budget import Budget
from hotpate.config.settings import Settings
from hotpate.config.training import require_installed
from hotpate.decoding.formats import Format
from hotpate.decoding.model import LanguageModel
from hotpate.errors import SettingsError
from hotpate.mechanisms.registry import parameters_of
from hotpate.planning.method import checking_counter, declared_plan
from hotpate.planning.planner import SMALLEST_CHOSEN_COHORT, Planner, expected_counter

_COLUMNS_NAMED = 40
_ROOM_FOR_VALUES = 1.5  # a cap that the run chooses, over the shortest valid record


def refuse_if_hopeless(settings: Settings, budget: Budget) -> None:
    """As far as public values show."""
    if settings.trains:
        require_installed()
        return
    parameters_of(settings.aggregation.calibrate(SMALLEST_CHOSEN_COHORT, budget.cap))
    if settings.size.records is not None:
        declared_plan(settings, budget, checking_counter(settings, budget)).feasible()
    else:
        Planner(settings, budget, expected_counter(settings, budget)).require_feasible_teachers()


def needs_a_unit(settings: Settings, unused_columns: Sequence[str]) -> bool:
    """A column that the run does not read may say that several rows are one person's."""
    return bool(unused_columns) and not (settings.privacy.user_column or settings.privacy.unit)


def require_a_unit(settings: Settings, unused_columns: Sequence[str]) -> None:
    if settings.privacy.is_private and needs_a_unit(settings, unused_columns):
        named = ", ".join(map(repr, unused_columns[:_COLUMNS_NAMED]))
        named += ", ..." * (len(unused_columns) > _COLUMNS_NAMED)
        raise SettingsError(
            f"the data has columns that this run does not use ({named}), so say what one person "
            "is: give --user-column the column that names them, or pass --unit row if each row "
            "is another person's"
        )


def reads_private_data(settings: Settings) -> bool:
    """Whether the language model does. With no seeds, only the embedder sees the data."""
    return settings.trains or settings.student.seeds != 0


def require_invariance(settings: Settings, model: LanguageModel) -> None:
    is_needed = settings.privacy.is_private and not settings.privacy.allow_batch_effects
    if is_needed and reads_private_data(settings) and not model.backend.is_batch_invariant:
        raise SettingsError(
            f"{model.name} is not batch-invariant on this engine ({model.backend_name}): through "
            "rounding, one record can change what the model makes of others, so ε is not proven. "
            "Use the default --model and --dtype or another engine that docs/backends.md lists, "
            "or accept that with --allow-batch-effects"
        )


def least_cap(format: Format) -> int:
    """The lowest cap on a record's tokens that a run chooses by itself."""
    return math.ceil(_ROOM_FOR_VALUES * format.fewest_tokens)


def with_room_for_a_record(settings: Settings, format: Format, is_cap_open: bool) -> Settings:
    """A cap that is too low for any valid record is raised, or refused if the user gave it."""
    if not format.leaves_a_choice():
        raise SettingsError("--schema allows only one record, so there is nothing to learn")
    if is_cap_open:
        return settings.capped(max(settings.size.max_tokens, least_cap(format)))
    if settings.size.max_tokens < format.fewest_tokens:
        raise SettingsError(
            f"the shortest valid record has about {format.fewest_tokens:,} tokens; "
            "raise --max-tokens, or leave it out"
        )
    return settings
