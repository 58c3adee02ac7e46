"""Scripts use hotpate as any other program would, but for the scorer behind `evaluate`."""

import ast
import re
from pathlib import Path

import pytest

import hotpate
import hotpate.mechanisms
from hotpate.tools.evaluation import scorer

SCRIPTS = Path(__file__).parents[2] / "scripts"
MODULES = {module.__name__: module for module in (hotpate, hotpate.mechanisms, scorer)}
PUBLIC = {f"{prefix}.{name}" for prefix, module in MODULES.items() for name in module.__all__}


def dotted_names(node):
    """A text counts too, since `mock.patch` and `import_module` take one."""
    match node:
        case ast.Import(names=aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module=module, names=aliases):
            return [f"{module}.{alias.name}" for alias in aliases]
        case ast.Constant(value=str(text)) if re.fullmatch(r"hotpate[\w.]+", text):
            return [text]
        case ast.Attribute():
            return [ast.unparse(node)]
    return []


def is_allowed(name):
    owner, _, last = name.rpartition(".")
    if last.startswith("_"):
        return last.startswith("__") or owner == "self" or owner.startswith("torch.ops.")
    is_hotpates = re.fullmatch(r"hotpate\.[\w.*]+", name)
    return not is_hotpates or name in MODULES or name in PUBLIC or owner in PUBLIC


def private_names(source):
    names = (name for node in ast.walk(ast.parse(source)) for name in dotted_names(node))
    return [name for name in names if not is_allowed(name)]


@pytest.mark.parametrize("path", sorted(SCRIPTS.rglob("*.py")), ids=lambda path: path.name)
def test_a_script_uses_only_public_names(path):
    assert private_names(path.read_text("utf-8")) == []


@pytest.mark.parametrize(
    "source",
    [
        "import hotpate.run.job",
        "from hotpate import run",
        "from hotpate.mechanisms import protocol",
        "from hotpate.decoding.loop import decode",
        "from hotpate.tools.evaluation.comparison import compare",
        "hotpate.run.job.Job",
        "aggregator._spending",
        "mock.patch('hotpate.run.job.Job')",
    ],
)
def test_the_check_finds_a_name_that_is_not_public(source):
    assert private_names(source)
