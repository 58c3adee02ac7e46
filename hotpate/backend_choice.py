"""Opens the backend that the settings name. Heavy imports wait until one is chosen."""

from typing import Any, NamedTuple

from .errors import SettingsError
from .settings import Settings
from .teachers.backends import vllm_setup
from .teachers.backends.base import Backend, ModelFacts
from .teachers.errors import BackendError, InputError

DEFAULT_MODELS = {"cpu": "HuggingFaceTB/SmolLM2-360M", "cuda": "Qwen/Qwen2.5-1.5B"}


class Opened(NamedTuple):
    model: str
    kind: str
    backend: Backend
    tokenizer: Any


def open_backend(settings: Settings) -> Opened:
    if settings.url:
        return _server(settings)
    if settings.backend == "vllm" or (settings.backend == "auto" and _vllm_suits(settings)):
        return _vllm(settings)
    return _transformers(settings)


def open_tokenizer(settings: Settings) -> tuple[ModelFacts, Any]:
    """Enough to build prompts, with no weights loaded."""
    from .teachers.backends.loading import ConfigFacts, choose_device

    name = settings.model or DEFAULT_MODELS[choose_device(settings.device).type]
    return ConfigFacts.without_weights(name, settings.trust_remote_code), _tokenizer(settings, name)


def _vllm_suits(settings: Settings) -> bool:
    import torch

    asks_for_transformers = settings.device != "auto" or settings.memory_limit
    return vllm_setup.is_installed() and torch.cuda.is_available() and not asks_for_transformers


def _transformers(settings: Settings) -> Opened:
    from .teachers.backends.loading import choose_device, load_model
    from .teachers.backends.transformers_backend import TransformersBackend

    device = choose_device(settings.device)
    name, dtype = settings.model or DEFAULT_MODELS[device.type], settings.dtype or "float32"
    model = load_model(name, device, dtype, settings.trust_remote_code)
    limit = int(settings.memory_limit * 2**30) if settings.memory_limit else None
    backend = TransformersBackend(model, limit, settings.max_tokens)
    return Opened(name, "transformers", backend, _tokenizer(settings, name))


def _vllm(settings: Settings) -> Opened:
    from .teachers.backends.vllm_engine import VllmBackend

    vllm_setup.require_supported_version()
    name = settings.model or DEFAULT_MODELS["cuda"]
    arguments = vllm_setup.engine_arguments(
        settings.dtype, settings.trust_remote_code, settings.engine_args or {}
    )
    tokenizer = _tokenizer(settings, name)
    return Opened(name, "vllm", VllmBackend(name, arguments, settings.timeout), tokenizer)


def _server(settings: Settings) -> Opened:
    from .teachers.backends.endpoint import Client, Replica, checked_url
    from .teachers.backends.hosted import HostedBackend
    from .teachers.backends.vllm_server import ServerBackend

    urls = [checked_url(url, settings.allow_remote_host) for url in settings.url or ()]
    ranks = range(settings.ranks) if settings.ranks else [None]
    replicas = [Replica(url, rank) for url in urls for rank in ranks]
    client = Client(settings.timeout)
    # The shortest context counts, or one long record could take a replica out.
    served = (_served_model(settings, client, Replica(url)) for url in urls)
    model = min(served, key=lambda entry: entry.get("max_model_len") or 0)
    tokenizer = _tokenizer(settings, model.get("root") or model["id"])
    backend: Backend
    if settings.access == "full":
        backend = ServerBackend(client, replicas, model, tokenizer)
    else:
        samples = settings.access == "samples"
        backend = HostedBackend(client, replicas, model, tokenizer, samples, settings.width)
    return Opened(model["id"], "server", backend, tokenizer)


def _served_model(settings: Settings, client: Any, replica: Any) -> dict[str, Any]:
    try:
        served = {entry["id"]: entry for entry in client.call(replica, "models")["data"]}
    except (BackendError, LookupError, TypeError) as error:
        if settings.access != "full" and settings.model:  # not every host lists its models
            return {"id": settings.model}
        if isinstance(error, BackendError):
            raise
        served = {}
    name = settings.model or (next(iter(served)) if len(served) == 1 else None)
    if name not in served:
        some = ", ".join(list(served)[:5]) or "no model"
        raise SettingsError(f"{replica.url} serves {some}; name one with --model")
    return dict(served[name])


def _tokenizer(settings: Settings, model: str) -> Any:
    from transformers import AutoTokenizer

    name = settings.tokenizer or model
    try:
        return AutoTokenizer.from_pretrained(name, trust_remote_code=settings.trust_remote_code)
    except (ImportError, OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"cannot load the tokenizer of {name} ({cause}); "
            "give its hub name or folder to --tokenizer"
        ) from error
