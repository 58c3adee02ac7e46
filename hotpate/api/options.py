"""The functions' keyword options, typed for editors. hotpate/config checks them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from hotpate.accounting.ledger_file import PathLike
from hotpate.mechanisms.protocol import Mechanism


class Reading(TypedDict, total=False):
    text_column: str | None
    label_column: str | None
    encoding: str
    sheet: str | None
    no_header: bool
    skip_rows: int | None
    no_quotes: bool


class Model(TypedDict, total=False):
    model: Any  # a hub name, a folder, or a transformers model
    tokenizer: Any
    trust_remote_code: bool


class Machine(TypedDict, total=False):
    backend: Literal["auto", "transformers", "vllm", "server"]
    device: str
    url: str | Sequence[str] | None
    access: Literal["full", "top-k", "samples"]
    width: int


class Engine(Model, Machine, total=False):
    embedder: PathLike
    dtype: Literal["int8", "float32", "bfloat16"] | None
    memory_limit: float | None
    engine_args: dict[str, Any] | None
    ranks: int | None
    allow_remote_host: bool
    api_key_variable: str
    timeout: float


class Shape(TypedDict, total=False):
    multiline: bool
    schema: PathLike | Mapping[str, Any] | type | None
    columns: Sequence[str] | None
    chat: bool
    max_tokens: int | None
    labels: Iterable[Any] | None
    user_column: str | None
    aggregator: str | type[Mechanism]
    layout: Literal["solo", "pooled"]
    pool_size: int


class Prompt(TypedDict, total=False):
    template: PathLike | None
    prompt_format: Literal["auto", "plain", "chat"]
    seed: int | None


class Sampling(TypedDict, total=False):
    temperature: float | None
    guidance: float | None
    min_p: float | None


class Planning(Shape, Machine, total=False):
    delta: float | None
    num_records: int | None
    teachers: int | None
    clusters: int | None
    method: Literal["auto", "teachers", "student", "finetune", "prompt"]
    seeds: int | None
    rounds: int
    adapter: Literal["lora", "prefix", "full"] | None
    epochs: float | None
    batch_size: int | None
    sampler: Literal["coordinated", "independent"] | None
    sigma: float | None
    clip: float | None
    threshold: float | None
    max_attempts: int | None
    individual_charging: bool
    retries: int | None
    looks: int
    fallback: Literal["public", "drop"]


class Generating(Planning, Reading, Engine, Prompt, Sampling, total=False):
    unit: Literal["row"] | None
    allow_batch_effects: bool
    records: int | None
    topics: Literal["auto", "off"] | int
    at_cap: Literal["sentence", "cut"] | None
    hide_labels: bool
    max_record_tokens: int | None
    novelty: float
    student_model: Any
    student_url: str | Sequence[str] | None
    student_tokenizer: Any
    learning_rate: float | None
    processes: int | None
    start_from: PathLike | None
    public_text: PathLike | None
    insecure_noise_seed: int | None


class Inspecting(Reading, Shape, Model, Prompt, total=False):
    unit: Literal["row"] | None
    describe: str | None
    hide_labels: bool
    max_record_tokens: int | None


class Evaluating(Reading, Engine, Prompt, total=False):
    pass


class Expanding(Engine, Prompt, Sampling, total=False):
    describe: str | None
    max_tokens: int | None
