import argparse
import json
import os
import shlex
import sys
from typing import Any

from hotpate.cli.options import Commands, add_command, add_option
from hotpate.config.kinds import JSON_OBJECT, checked, flag
from hotpate.decoding.backend_choice import DEFAULT_MODELS
from hotpate.teachers.backends.vllm import setup as vllm_setup
from hotpate.teachers.backends.vllm.wire import MIDDLEWARE


def register(commands: Commands) -> None:
    summary = "start a vLLM server that other commands can use with --url"
    parser = add_command(commands, "serve", summary, run)
    add = parser.add_argument
    add(
        "--model",
        default=DEFAULT_MODELS["cuda"],
        help="the language model, as a Hugging Face name or a folder (default: %(default)s)",
    )
    add(
        "--host",
        default="127.0.0.1",
        help="the address to listen on (default: %(default)s, which only this machine can reach)",
    )
    add("--port", type=int, default=8000, help="the port to listen on (default: %(default)s)")
    add(
        "--dtype",
        choices=("float32", "bfloat16"),
        help="the precision that the model runs in (default: bfloat16 if vLLM is batch-invariant)",
    )
    add_option(parser, "trust_remote_code")
    add_option(parser, "engine_args")
    add("--dry-run", action="store_true", help="print the vLLM command instead of running it")
    parser.set_defaults(trust_remote_code=False, engine_args={})


def run(arguments: argparse.Namespace) -> int:
    vllm_setup.require_supported_version()
    extra = checked("engine_args", JSON_OBJECT, arguments.engine_args)
    variables, options = vllm_setup.launch(
        arguments.model, arguments.dtype, arguments.trust_remote_code, extra
    )
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", arguments.model]
    command += ["--host", arguments.host, "--port", str(arguments.port)]
    command += ["--disable-uvicorn-access-log", "--middleware", MIDDLEWARE]
    for name, value in options.items():
        command += _flags(name, value)
    if arguments.dry_run:
        print(
            shlex.join(["env", *(f"{name}={value}" for name, value in variables.items()), *command])
        )
        return 0
    os.execve(command[0], command, os.environ | variables)


def _flags(name: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [flag(name if value else f"no_{name}")]
    if isinstance(value, list):
        return [flag(name), *map(str, value)]
    return [f"{flag(name)}={json.dumps(value) if isinstance(value, dict) else value}"]
