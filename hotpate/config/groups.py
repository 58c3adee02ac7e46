"""The options of a job itself, each with its default, its check and its help."""

import math
from dataclasses import MISSING, dataclass

from hotpate.accounting.cost import Cost
from hotpate.config.base import Options
from hotpate.config.kinds import (
    AGGREGATOR,
    COUNT,
    DELTA,
    EPSILON,
    FLAG,
    PATH,
    PENALTY,
    POSITIVE,
    SEED,
    SHARE,
    TEXT,
    URLS,
    flag,
    one_of,
    option,
    whole,
)
from hotpate.errors import SettingsError
from hotpate.mechanisms.aggregators import AGGREGATORS
from hotpate.mechanisms.aggregators.guided import MOST_LOOKS
from hotpate.mechanisms.protocol import LARGE_VOCABULARY, Mechanism, Sizing
from hotpate.mechanisms.registry import name_of
from hotpate.teachers.data.tables import fold
from hotpate.teachers.prompts.partition import Layout

VOTING_AGGREGATOR = "guided"  # where a command needs votes, and none is named
DEFAULT_DELTA = 1e-6
DEFAULT_NUM_RECORDS = 100
_MECHANISM_OPTIONS = ("sigma", "threshold", "max_attempts", "individual_charging", "clip")


@dataclass(frozen=True, kw_only=True)
class PrivacyOptions(Options):
    title = "privacy"

    epsilon: float = option(EPSILON, MISSING, "the run's budget; inf is not private")
    delta: float | None = option(
        DELTA, None, "(default: the ledger's or 1e-6, and less for over half a million records)"
    )
    user_column: str | None = option(TEXT, None, "protect each user named here, not each record")
    unit: str | None = option(
        one_of("row"), None, "each row is another person; for a table with columns that go unused"
    )
    allow_batch_effects: bool = option(
        FLAG, False, "use an engine that is not batch-invariant; ε is then not proven"
    )
    insecure_noise_seed: int | None = option(
        SEED, None, "for tests: fixes the noise and voids all privacy"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.unit and self.user_column:
            raise SettingsError("--unit row and --user-column both say what a person is; give one")

    @property
    def is_private(self) -> bool:
        return math.isfinite(self.epsilon) and self.insecure_noise_seed is None

    @property
    def unit_name(self) -> str:
        return "user" if self.user_column else "record"

    @property
    def ledger_unit(self) -> str:
        return f"user of the column {fold(self.user_column)!r}" if self.user_column else "record"


@dataclass(frozen=True, kw_only=True)
class SizeOptions(Options):
    title = "size of the run"

    records: int | None = option(
        COUNT, None, "a public figure for the number of records or users, to save the count"
    )
    teachers: int | None = option(COUNT, None, "teachers in a cohort (default: planned)")
    pool_size: int = option(COUNT, 4, "units that a pooled teacher holds on average")
    num_records: int | None = option(
        whole(1, 10**7), None, f"records to write (default: up to {DEFAULT_NUM_RECORDS})"
    )
    max_tokens: int = option(
        whole(1, 10**5), None, "the longest record to write (default: from a noisy measure)"
    )


@dataclass(frozen=True, kw_only=True)
class StudentOptions(Options):
    title = "student, for many records"

    method: str = option(
        one_of("auto", "teachers", "student", "finetune", "prompt"),
        "auto",
        "who writes: teachers alone, a student from their seeds, or a model or a soft prompt "
        "that is trained with DP-SGD",
    )
    seeds: int | None = option(whole(0, 10**5), None, "records from teachers (default: planned)")
    rounds: int = option(whole(1, 20), 2, "of writing candidates and selecting among them")
    student_model: str | None = option(PATH, None, "a hub name or a folder (default: --model)")
    student_url: tuple[str, ...] | None = option(URLS, None, "a server; it sees nothing private")
    student_tokenizer: str | None = option(PATH, None, "(default: the student's own)")

    def __post_init__(self) -> None:
        if isinstance(self.student_url, str):
            self._set("student_url", [self.student_url])
        super().__post_init__()
        if self.method == "teachers" and (own := self.own_options):
            raise SettingsError(f"{flag(own[0])} needs a student; leave out --method teachers")

    @property
    def own_options(self) -> list[str]:
        """Those that are given, and mean nothing without a student."""
        names = ("seeds", "rounds", "student_model", "student_url", "student_tokenizer")
        return [name for name in names if getattr(self, name) != getattr(StudentOptions, name)]

    @property
    def is_asked_for(self) -> bool:
        return self.method == "student" or bool(self.own_options)


@dataclass(frozen=True, kw_only=True)
class PromptOptions(Options):
    title = "prompt"

    describe: str | None = option(TEXT, None, "what the texts are, in a few public words")
    template: str | None = option(PATH, None, "a file with your own prompt")
    hide_labels: bool = option(FLAG, False, "keep the labels' names out of the prompts")
    max_record_tokens: int = option(
        COUNT, None, "how much private text one teacher reads (default: 256; other shapes: 512)"
    )
    prompt_format: str = option(
        one_of("auto", "plain", "chat"), "auto", "whether to use the model's chat template"
    )


@dataclass(frozen=True, kw_only=True)
class SamplingOptions(Options):
    title = "sampling"

    temperature: float = option(
        POSITIVE, None, "higher is more varied, less faithful (default: 1; blend: 0.8)"
    )
    guidance: float = option(
        POSITIVE, None, "above 1, teachers lean away from the public prompt (default: 2.5)"
    )
    min_p: float = option(
        SHARE, None, "bars a token under this share of the likeliest (default: 0.05; blend: 0)"
    )
    novelty: float = option(
        PENALTY, 2.0, "how hard a record is steered away from earlier ones; 0 is off"
    )
    seed: int | None = option(SEED, None, "for the shared randomness, which is public")


@dataclass(frozen=True, kw_only=True)
class AggregationOptions(Options):
    title = "aggregation"

    aggregator: type[Mechanism] = option(
        AGGREGATOR,
        VOTING_AGGREGATOR,
        f"how teachers choose a token: auto, {', '.join(AGGREGATORS)}, or your own as module:Class",
    )
    sampler: str = option(
        one_of("coordinated", "independent"),
        None,
        "(default: coordinated, but for gnmax)",
    )
    layout: Layout = option(one_of("solo", "pooled"), "solo", "one unit to a teacher, or several")
    sigma: float | None = option(
        POSITIVE, None, "the noise on each count of votes (default: from the teachers)"
    )
    clip: float | None = option(
        POSITIVE, None, "blend: the most that a teacher's score differs from the public one"
    )
    threshold: float | None = option(
        POSITIVE, None, "the votes that a yield needs; for between, its margin in votes"
    )
    max_attempts: int | None = option(
        whole(1, 10**10),
        None,
        "for each cohort; the noise or the clip is set so that they all fit",
    )
    individual_charging: bool = option(
        FLAG, False, "for sparse on solo teachers: charge only those whose vote passed"
    )
    retries: int = option(
        whole(0), None, "further attempts at a token (default: 3, or 50 if they are free)"
    )
    looks: int = option(
        whole(1, MOST_LOOKS),
        MOST_LOOKS,
        "guided, blend: the most steps that one token takes, if budget is spare",
    )
    fallback: str = option(
        one_of("public", "drop"),
        "public",
        "after the last retry: take the public vote, or drop the record",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in _MECHANISM_OPTIONS:
            if getattr(self, name) and name not in self.aggregator.options:
                raise SettingsError(f"{self.name} does not take {flag(name)}; leave it out")
        if self.individual_charging and self.layout != "solo":
            raise SettingsError("--individual-charging needs --layout solo")
        self._set("sampler", self.sampler or self.aggregator.usual_sampler)
        if self.retries is None:
            self._set("retries", 50 if self.aggregator.failures_are_free else 3)

    @property
    def name(self) -> str:
        return name_of(self.aggregator)

    def calibrate(
        self,
        teachers: int,
        cap: Cost,
        classes: int = LARGE_VOCABULARY,
        tokens_needed: int | None = None,
    ) -> Mechanism:
        """One cohort's mechanism, which costs `cap` at most."""
        chosen = {name: getattr(self, name) for name in _MECHANISM_OPTIONS}
        sizing = Sizing(self.layout, max(1, teachers), cap, classes, tokens_needed, **chosen)
        return self.aggregator.calibrate(sizing)
