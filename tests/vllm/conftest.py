import os
from contextlib import ExitStack

import pytest
import torch
from servers import CPU_ENVIRONMENT, running_servers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

os.environ.update(CPU_ENVIRONMENT)


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    with ExitStack() as stack:
        yield running_servers(stack, tmp_path_factory.mktemp("logs"))


@pytest.fixture(scope="session")
def folder(tmp_path_factory, tiny_folder):
    """A tiny model. vLLM's attention on a CPU takes no heads narrower than 32."""
    folder = tmp_path_factory.mktemp("wide")
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(tiny_folder, head_dim=32, intermediate_size=64)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(tiny_folder).save_pretrained(folder)
    return str(folder)
