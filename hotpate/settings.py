"""Every option of a run, with its default, its check and its help. All of them are public."""

import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import MISSING, dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from .accounting.budget import Budget
from .accounting.cost import Cost
from .aggregators import MECHANISMS
from .aggregators.base import LARGE_VOCABULARY, Mechanism, Sizing
from .aggregators.guided import MOST_LOOKS
from .errors import SettingsError
from .teachers.partition import Layout
from .teachers.tables import fold

DEFAULT_DELTA = 1e-6
DEFAULT_NUM_RECORDS = 100
_BACKEND_OPTIONS = {
    "transformers": ("device", "memory_limit"),
    "vllm": ("engine_args",),
    "server": ("url", "ranks", "access", "width", "allow_remote_host"),
}
_MECHANISM_OPTIONS = ("sigma", "threshold", "max_attempts", "individual_charging")


@dataclass(frozen=True)
class Kind:
    """What an option accepts."""

    wanted: str
    type: type[Any]
    accepts: Callable[[Any], bool]
    choices: Sequence[str] | None = None


def _number(wanted: str, accepts: Callable[[Any], bool]) -> Kind:
    return Kind(wanted, float, lambda x: isinstance(x, Real) and accepts(x))


def whole(least: int, most: int = 10**12) -> Kind:
    wanted = f"a whole number from {least} to {most:,}"
    return Kind(wanted, int, lambda x: isinstance(x, Integral) and least <= int(x) <= most)


def _one_of(*choices: str) -> Kind:
    return Kind(f"one of {', '.join(choices)}", str, lambda x: x in choices, choices)


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


EPSILON = _number("a number from 1e-6 to 1e9, or inf", lambda x: 1e-6 <= x <= 1e9 or x == math.inf)
DELTA = _number("a number from 1e-12 to 0.5", lambda x: 1e-12 <= x <= 0.5)
POSITIVE = _number("a number from 0.001 to 1e9", lambda x: 1e-3 <= x <= 1e9)
PENALTY = _number("a number from 0 to 1e9", lambda x: 0 <= x <= 1e9)
SHARE = _number("a number from 0 to 1", lambda x: 0 <= x <= 1)
COUNT = whole(1)
SEED = whole(0, 2**63 - 1)
TEXT = Kind("a text that is not blank", str, lambda x: isinstance(x, str) and bool(x.strip()))
PATH = Kind("a name or a path", str, lambda x: isinstance(x, str | os.PathLike) and x != "")
FLAG = Kind("True or False", bool, lambda x: isinstance(x, bool))
URLS = Kind("a list of URLs", tuple, _is_list)
JSON_OBJECT = Kind("a JSON object", dict, lambda x: isinstance(x, dict))
LABELS = Kind("a list of labels", tuple, _is_list)
DEVICE = Kind("auto, cpu, cuda or cuda:N", str, lambda x: bool(re.fullmatch(_DEVICES, str(x))))
_DEVICES = r"auto|cpu|cuda(:\d+)?"

# The headings of `--help`. `plan` needs only the first two.
PRIVACY, SIZE, DATA, PROMPT, MODEL = "privacy", "size of the run", "data", "prompt", "model"


def _option(group: str, kind: Kind, default: Any, help: str) -> Any:
    return field(default=default, metadata={"group": group, "kind": kind, "help": help})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def checked(name: str, kind: Kind, value: Any) -> Any:
    """`value` as a plain Python value of its kind."""
    if not kind.accepts(value):
        raise SettingsError(f"{flag(name)} must be {kind.wanted}")
    return kind.type(value)


@dataclass(frozen=True, kw_only=True)
class Settings:
    epsilon: float = _option(PRIVACY, EPSILON, MISSING, "the run's budget; inf is not private")
    delta: float | None = _option(
        PRIVACY, DELTA, None, "far below 1 / records (default: the ledger's, or else 1e-6)"
    )
    user_column: str | None = _option(
        PRIVACY, TEXT, None, "protect each user named here, not each record"
    )
    labels: tuple[str, ...] | None = _option(
        PRIVACY, LABELS, None, "the public labels, as A,B or @FILE with one a line"
    )
    clusters: int | None = _option(
        PRIVACY,
        whole(2, 1000),
        None,
        "for mixed data with no labels: the most kinds to look for; try 16",
    )
    aggregator: str = _option(PRIVACY, _one_of(*MECHANISMS), "guided", "how votes become a token")
    sampler: str = _option(
        PRIVACY,
        _one_of("coordinated", "independent"),
        None,
        "(default: coordinated, but for gnmax)",
    )
    layout: Layout = _option(
        PRIVACY, _one_of("solo", "pooled"), "solo", "one unit to a teacher, or several"
    )
    sigma: float | None = _option(
        PRIVACY, POSITIVE, None, "the noise on each count of votes (default: from the teachers)"
    )
    threshold: float | None = _option(
        PRIVACY, POSITIVE, None, "the votes that a yield needs; for between, its margin in votes"
    )
    max_attempts: int | None = _option(
        PRIVACY,
        whole(1, 10**10),
        None,
        "for each cohort; Gaussian noise is set so that they all fit",
    )
    individual_charging: bool = _option(
        PRIVACY, FLAG, False, "for sparse on solo teachers: charge only those whose vote passed"
    )

    records: int | None = _option(
        SIZE, COUNT, None, "a public figure for the number of records or users, to save the count"
    )
    teachers: int | None = _option(SIZE, COUNT, None, "teachers in a cohort (default: planned)")
    pool_size: int = _option(SIZE, COUNT, 4, "units that a pooled teacher holds on average")
    num_records: int | None = _option(
        SIZE, whole(1, 10**7), None, f"records to write (default: up to {DEFAULT_NUM_RECORDS})"
    )
    max_tokens: int = _option(SIZE, whole(1, 10**5), 64, "the longest record to write")
    retries: int = _option(
        SIZE, whole(0), None, "further attempts at a token (default: 3, or 50 if they are free)"
    )
    looks: int = _option(
        SIZE,
        whole(1, MOST_LOOKS),
        MOST_LOOKS,
        "guided: the most attempts at an unclear token, if budget is spare",
    )
    fallback: str = _option(
        SIZE, _one_of("public", "drop"), "public", "then: take the public vote, or drop the record"
    )

    text_column: str | None = _option(DATA, TEXT, None, "(default: text, or the only column)")
    label_column: str | None = _option(DATA, TEXT, None, "the column that --labels refers to")
    encoding: str = _option(DATA, TEXT, "utf-8", "of the data file")
    sheet: str | None = _option(
        DATA, TEXT, None, "of a workbook (default: the one with the columns)"
    )

    describe: str | None = _option(PROMPT, TEXT, None, "what the texts are, in a few public words")
    template: str | None = _option(PROMPT, PATH, None, "a file with your own prompt")
    hide_labels: bool = _option(PROMPT, FLAG, False, "keep the labels' names out of the prompts")
    temperature: float = _option(PROMPT, POSITIVE, 1.0, "higher is more varied, less faithful")
    guidance: float = _option(
        PROMPT, POSITIVE, None, "above 1, teachers lean away from the public prompt (default: 2.5)"
    )
    min_p: float = _option(
        PROMPT, SHARE, 0.05, "no vote goes to a token under this share of the likeliest; 0 is off"
    )
    novelty: float = _option(
        PROMPT, PENALTY, 2.0, "how hard a record is steered away from earlier ones; 0 is off"
    )
    max_record_tokens: int = _option(PROMPT, COUNT, 256, "how much private text one teacher reads")
    prompt_format: str = _option(
        PROMPT, _one_of("auto", "plain", "chat"), "auto", "whether to use the model's chat template"
    )
    seed: int | None = _option(PROMPT, SEED, None, "for the shared randomness, which is public")

    model: str | None = _option(MODEL, PATH, None, "a hub name or a folder (default: by device)")
    tokenizer: str | None = _option(
        MODEL, PATH, None, "a hub name or a folder (default: the model's)"
    )
    embedder: str = _option(
        MODEL, PATH, "sentence-transformers/all-MiniLM-L6-v2", "for --clusters and evaluate"
    )
    backend: str = _option(
        MODEL,
        _one_of("auto", "transformers", "vllm", "server"),
        "auto",
        "auto is the server at --url, or vLLM if it is installed and there is a GPU",
    )
    dtype: str | None = _option(
        MODEL, _one_of("float32", "bfloat16"), None, "(default: float32, unless batch-invariant)"
    )
    device: str = _option(MODEL, DEVICE, "auto", "transformers: cpu, cuda or cuda:N")
    memory_limit: float | None = _option(
        MODEL, POSITIVE, None, "transformers: GiB for caches (default: 4, or most of a free GPU)"
    )
    engine_args: dict[str, Any] | None = _option(
        MODEL, JSON_OBJECT, None, 'vllm: its own options, such as {"tensor_parallel_size": 2}'
    )
    url: tuple[str, ...] | None = _option(
        MODEL, URLS, None, "server: give it once for each replica"
    )
    ranks: int | None = _option(MODEL, whole(1, 4096), None, "server: its data-parallel size")
    access: str = _option(
        MODEL, _one_of("full", "top-k", "samples"), "full", "server: what the model gives back"
    )
    width: int = _option(MODEL, whole(1, 10**4), 20, "server: the k of top-k, or how many samples")
    allow_remote_host: bool = _option(
        MODEL, FLAG, False, "server: let another machine see the private prompts"
    )
    timeout: float = _option(MODEL, POSITIVE, 600, "vllm, server: seconds to wait for an answer")
    trust_remote_code: bool = _option(MODEL, FLAG, False, "run code that comes with the model")
    insecure_noise_seed: int | None = _option(
        MODEL, SEED, None, "for tests: fixes the noise and voids all privacy"
    )

    def __post_init__(self) -> None:
        if isinstance(self.url, str):
            object.__setattr__(self, "url", [self.url])
        for option in fields(self):
            value = getattr(self, option.name)
            if value is not None or option.default is not None:
                value = checked(option.name, option.metadata["kind"], value)
                object.__setattr__(self, option.name, value)
        self._check_aggregator()
        self._check_backend()
        if self.guidance is None:  # it needs the public prompt's whole distribution
            object.__setattr__(self, "guidance", 2.5 if self.access == "full" else 1.0)
        kind = MECHANISMS[self.aggregator]
        object.__setattr__(self, "sampler", self.sampler or kind.usual_sampler)
        if self.retries is None:
            object.__setattr__(self, "retries", 50 if kind.failures_are_free else 3)
        if self.labels is not None:
            if self.clusters:
                raise SettingsError("--clusters stands in for labels; leave out one of the two")
            labels = tuple(str(label).strip() for label in self.labels)
            if not labels or "" in labels or len(set(map(fold, labels))) < len(labels):
                raise SettingsError("--labels must name each label once, and none may be blank")
            object.__setattr__(self, "labels", labels)

    def _check_aggregator(self) -> None:
        name, kind = self.aggregator, MECHANISMS[self.aggregator]
        for option in _MECHANISM_OPTIONS:
            if getattr(self, option) and option not in kind.options:
                raise SettingsError(f"{name} does not take {flag(option)}; leave it out")
        if self.sigma and not self.teachers:
            raise SettingsError("--sigma needs --teachers, the votes that the noise is set against")
        if self.individual_charging and self.layout != "solo":
            raise SettingsError("--individual-charging needs --layout solo")
        if not kind.is_private and math.isfinite(self.epsilon):
            raise SettingsError(
                f"{name} is k-anonymity and not differential privacy; it needs --epsilon inf"
            )
        if kind.spends_delta and math.isinf(self.epsilon):
            raise SettingsError(f"{name} needs a finite ε; for no privacy use --aggregator argmax")

    def _check_backend(self) -> None:
        if self.backend == "server" and not self.url:
            raise SettingsError("--backend server needs --url; `hotpate serve` starts one")
        chosen = "server" if self.backend == "auto" and self.url else self.backend
        defaults = {option.name: option.default for option in fields(self)}
        for backend, options in _BACKEND_OPTIONS.items():
            for option in options:
                is_auto = chosen == "auto" and backend == "transformers"
                if getattr(self, option) != defaults[option] and backend != chosen and not is_auto:
                    raise SettingsError(f"{flag(option)} needs --backend {backend}")

    def mechanism(
        self,
        teachers: int,
        cap: Cost,
        classes: int = LARGE_VOCABULARY,
        tokens_needed: int | None = None,
    ) -> Mechanism:
        """One cohort's mechanism, calibrated to cost `cap` at most."""
        chosen = {option: getattr(self, option) for option in _MECHANISM_OPTIONS}
        sizing = Sizing(self.layout, max(1, teachers), cap, classes, tokens_needed, **chosen)
        return MECHANISMS[self.aggregator].calibrate(sizing)

    @property
    def is_private(self) -> bool:
        return math.isfinite(self.epsilon) and self.insecure_noise_seed is None

    @property
    def looks_again(self) -> bool:
        return self.aggregator == "guided" and self.looks > 1 and math.isfinite(self.epsilon)

    @property
    def groups(self) -> Sequence[str | None]:
        """The parts of the data that have cohorts of their own."""
        clusters = [f"cluster {number + 1}" for number in range(self.clusters or 0)]
        return self.labels or clusters or (None,)

    @property
    def unit(self) -> str:
        return "user" if self.user_column else "record"

    @property
    def ledger_unit(self) -> str:
        return f"user of the column {fold(self.user_column)!r}" if self.user_column else "record"

    def budget(self, whole: Budget | None = None) -> Budget:
        """The run's budget, alone or as a portion of a ledger's."""
        spends_delta = MECHANISMS[self.aggregator].spends_delta
        if whole is None or not whole.is_finite:
            delta = self.delta or DEFAULT_DELTA
            return Budget.of(self.epsilon, delta, delta / 2 if spends_delta else 0.0)
        return whole.portion(self.epsilon, self.delta or whole.delta)

    def check_for_generation(self) -> None:
        """What `generate` needs beyond what `plan` does."""
        if self.label_column and not self.labels:
            raise SettingsError(
                "--label-column needs --labels A,B or @FILE: labels are never read off private data"
            )
        if self.labels and not self.label_column:
            raise SettingsError("--labels needs --label-column, the column that holds them")
        if self.clusters and self.records:
            raise SettingsError("--clusters needs each cluster's noisy count; leave out --records")
        if not (self.describe or self.template):
            raise SettingsError(
                'say what the texts are with --describe "Support messages", or give a --template'
            )


def group_of(name: str) -> str | None:
    return next((each.metadata["group"] for each in fields(Settings) if each.name == name), None)
