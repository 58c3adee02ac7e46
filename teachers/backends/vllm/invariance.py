"""Checks whether vLLM's configuration is batch-invariant. It runs in the workers, which know.

Float32 alone is not enough: its rounding too depends on the batch.
"""

import os
from typing import Any

import torch

LEAST_CAPABILITY = (8, 0)


def suits_model(model_config: Any) -> bool:
    """Whether vLLM's batch-invariant mode can run the model. Most recurrent layers rule it out."""
    # vLLM does not mark a model as hybrid when it runs it through transformers' code.
    layers = getattr(model_config.hf_text_config, "layer_types", None) or ()
    is_recurrent = any(kind == "linear_attention" or "attention" not in kind for kind in layers)
    return not (is_recurrent or model_config.is_hybrid or model_config.is_attention_free)


def holds_in_all_workers(vllm_config: Any) -> bool:
    """Every worker that holds a part of the model must call this, since they compare answers."""
    from vllm.distributed import get_pp_group, get_tp_group

    holds = torch.tensor(int(holds_in_this_worker(vllm_config)))
    for group in (get_tp_group(), get_pp_group()):
        if group.world_size > 1:
            torch.distributed.all_reduce(holds, torch.distributed.ReduceOp.MIN, group.cpu_group)
    return bool(holds)


def holds_in_this_worker(vllm_config: Any) -> bool:
    return _is_mode_in_force() and _is_covered(vllm_config) and not _may_use_tf32()


def _is_mode_in_force() -> bool:
    from vllm import envs
    from vllm.model_executor.determinism import batch_invariant
    from vllm.platforms import current_platform

    return bool(
        envs.VLLM_BATCH_INVARIANT
        and getattr(batch_invariant, "_batch_invariant_MODE", False)  # its kernels are in place
        and current_platform.is_cuda()
        and torch.cuda.get_device_capability() >= LEAST_CAPABILITY
    )


def _is_covered(vllm_config: Any) -> bool:
    model, parallel = vllm_config.model_config, vllm_config.parallel_config
    return suits_model(model) and not (
        model.quantization
        or model.is_quantized
        or vllm_config.cache_config.cache_dtype not in ("auto", "bfloat16", "float16")
        or vllm_config.speculative_config
        # These spread a teacher's arithmetic over workers that are not asked.
        or (model.is_moe and parallel.data_parallel_size > 1)
        or parallel.prefill_context_parallel_size > 1
    )


def _may_use_tf32() -> bool:
    return (
        # torch's other switches end up in this one.
        torch.backends.cuda.matmul.fp32_precision != "ieee"
        or os.environ.get("VLLM_FLOAT32_MATMUL_PRECISION", "highest") != "highest"
        or os.environ.get("TRITON_F32_DEFAULT") != "ieee"
        or os.environ.get("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "0") != "0"
        or os.environ.get("NVIDIA_TF32_OVERRIDE", "0") != "0"
    )
