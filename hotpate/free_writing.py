"""Records from prompts that hold nothing private, and so cost nothing."""

import math
import secrets
from collections.abc import Iterable, Iterator
from typing import Any

from .aggregators.base import Answer, Ballot, public_vote
from .language_model import LanguageModel
from .noise import Noise
from .settings import Settings
from .teachers.backends.base import Tokens
from .writer import Cohort, Tally, Writer

_AS_IN_THE_RUN = ("describe", "hide_labels", "max_tokens")


def settings_like(receipt: dict[str, Any], given: dict[str, Any], *also: str) -> Settings:
    """The public settings of a run, under those that are `given`."""
    made = receipt["generation"]
    inherited = {name: made[name] for name in (*_AS_IN_THE_RUN, *also) if name in made}
    if not given.get("url"):
        inherited["model"] = made["model"]
    labels = [group["label"] for group in receipt["groups"]]
    if labels != [None] and not receipt.get("clustering"):
        inherited["labels"] = labels
    return Settings(epsilon=math.inf, **{**inherited, **given})


def write_freely(
    settings: Settings,
    model: LanguageModel,
    orders: Iterable[tuple[str | None, Tokens, int]],
    earlier: Iterable[tuple[str | None, str]] = (),
) -> Iterator[tuple[str, str | None]]:
    """An order is a label, a prompt, and how many records to write after it.

    Guidance leans away from the label's public prompt, and novelty from the `earlier` texts.
    """

    def cohorts() -> Iterator[Cohort]:
        for number, (label, prompt, quota) in enumerate(orders):
            builder = model.prompts[label]
            is_guided = settings.guidance != 1 and prompt != builder.public
            base, voters = (builder.public, [prompt]) if is_guided else (prompt, [])
            public = model.backend.load([base], builder.shared, settings.max_tokens)
            teachers = model.backend.load(voters, builder.shared, settings.max_tokens)
            yield Cohort(number, label, quota, 1, math.inf, public, teachers, _sole_vote, Tally())

    seed = secrets.randbits(48) if settings.seed is None else settings.seed
    writer = Writer(settings, model.backend, model.vocabulary, Noise(), seed, lambda: None)
    for label, text in earlier:
        writer.recall(label, text, model.prompts[label].opening(text))
    return ((text, label) for text, label, _ in writer.records(cohorts()))


def _sole_vote(ballot: Ballot) -> Answer:
    """It adds no noise, and so is for prompts that are public."""
    if not ballot.counts.any():
        return public_vote(ballot)
    return Answer(int(ballot.counts.argmax()), heard=False)
