"""vLLM's arguments and environment for private, exact votes, in this process or as a server."""

import os
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from typing import Any, NamedTuple

from ...errors import InputError
from .wire import PROCESSOR, WORKER_EXTENSION

SUPPORTED_VERSION = "0.35"
_RAY_COPIES = "VLLM_RAY_EXTRA_ENV_VARS_TO_COPY"
# The options that decide which model a name stands for.
_MODEL_OPTIONS = (
    *("trust_remote_code", "revision", "code_revision", "model_impl"),
    *("config_format", "hf_config_path", "hf_overrides", "hf_token"),
)


class Launch(NamedTuple):
    environment: dict[str, str]  # to be set before the engine starts
    arguments: dict[str, Any]


def is_installed() -> bool:
    return find_spec("vllm") is not None


def require_supported_version(version_of: Callable[[str], str] = version) -> None:
    try:
        found = version_of("vllm")
    except PackageNotFoundError:
        raise InputError("vLLM is not installed; install hotpate with its [vllm] extra") from None
    if found.split(".")[:2] != SUPPORTED_VERSION.split("."):
        raise InputError(
            f"vLLM {found} is not supported, since its logits processors change between versions; "
            f"run: pip install 'vllm=={SUPPORTED_VERSION}.*'"
        )


def launch(model: str, dtype: str | None, trust_remote_code: bool, extra: dict[str, Any]) -> Launch:
    """The user's `extra` arguments override the defaults, but not what privacy and votes need."""
    required = {
        "logits_processors": [PROCESSOR],
        "max_logprobs": -1,
        "logprobs_mode": "raw_logprobs",
        "generation_config": "vllm",  # or the model's own top-k and penalties would apply
        "enable_log_requests": False,
        "disable_log_stats": True,  # they tell a cohort's size
    }
    if clash := sorted(required.keys() & extra.keys()):
        raise InputError(f"hotpate sets {clash[0]} itself; take it out of --engine-args")
    defaults = {
        "dtype": dtype or "float32",  # batching flips far fewer votes in float32
        # As much of the model's context as the cache holds. Unset, vLLM needs room for all of it.
        "max_model_len": -1,
        "enable_prefix_caching": True,
        "worker_extension_cls": WORKER_EXTENSION,  # with another, the engine takes only votes
        "trust_remote_code": trust_remote_code,
    }
    # These options could mean other files, or another model, than the name alone does.
    if not extra.keys() & {*_MODEL_OPTIONS, "load_format", "download_dir"}:
        from .checkpoint import require_whole  # imports transformers

        require_whole(model, trust_remote_code)
    environment = _environment()
    if _gpu_has_invariant_mode():
        suits = _model_has_invariant_mode(model, defaults | extra)
        environment["VLLM_BATCH_INVARIANT"] = str(int(suits))
        # The mode makes 16 bits safe, and some models without it have no kernels for float32.
        defaults["dtype"] = dtype or "bfloat16"
    return Launch(environment, defaults | extra | required)


def cannot_start(model: str, error: Exception) -> InputError:
    cause = " ".join(str(error).split())[:300]
    return InputError(f"vLLM cannot start {model} ({cause}); check --model and --engine-args")


def _environment() -> dict[str, str]:
    variables = {
        "VLLM_NO_USAGE_STATS": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "DO_NOT_TRACK": "1",
        # Otherwise float32 products would use TF32, which rounds to 10 bits.
        "TRITON_F32_DEFAULT": "ieee",
        "VLLM_FLOAT32_MATMUL_PRECISION": "highest",
        "VLLM_RAISE_ON_LOGIT_NANS": "0",  # or one teacher could stop the engine
        "VLLM_DEBUG_LOG_API_SERVER_RESPONSE": "0",  # replies hold exact votes and sums
    }
    # Ray's data-parallel engines get vLLM's own variables, and only those others that are listed.
    listed = [*os.environ.get(_RAY_COPIES, "").split(","), "TRITON_F32_DEFAULT", "DO_NOT_TRACK"]
    return variables | {_RAY_COPIES: ",".join(dict.fromkeys(filter(None, listed)))}


def _gpu_has_invariant_mode() -> bool:
    import torch

    from .invariance import LEAST_CAPABILITY

    return torch.cuda.is_available() and torch.cuda.get_device_capability() >= LEAST_CAPABILITY


def _model_has_invariant_mode(model: str, arguments: dict[str, Any]) -> bool:
    from vllm.config import ModelConfig

    from .invariance import suits_model

    options = {name: arguments[name] for name in _MODEL_OPTIONS if name in arguments}
    try:
        return suits_model(ModelConfig(model=model, **options))
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise cannot_start(model, error) from error
