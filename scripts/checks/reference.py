"""Prints docs/api.md: every command's flags, and every public function and class.

    make reference

Flags come from `--help`, which is made from the declarations in hotpate/config. The rest is copied
from the source, so that the page is the same in any terminal and with any version of the libraries.
"""

import ast
import inspect
import io
import os
import re
import runpy
import sys
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout, suppress
from types import ModuleType
from typing import Any
from unittest.mock import patch

import hotpate
import hotpate.mechanisms

HEAD = """\
# Flags and functions

`make reference` writes this page from the code, so do not edit it. [reference.md](reference.md)
covers templates, output files, receipts and exit codes.

- [Commands](#commands)
- [The package `hotpate`](#the-package-hotpate)
- [The package `hotpate.mechanisms`](#the-package-hotpatemechanisms), for
  [your own aggregator](cold-pate.md#your-own-aggregator)"""

# An entry of --help has an indent (4 for a subcommand), a name, and help on this or the next line.
ENTRY = re.compile(r"^( {2}| {4})(\S.*?)(?:(?: {2,}|\n {5,})(\S.*))?$", re.MULTILINE)


def help_of(command: list[str]) -> str:
    """Returns the command's --help with no line wrapped, since Python versions wrap differently."""
    with (
        patch.dict(os.environ, COLUMNS="10000", PYTHON_COLORS="0"),
        patch.object(sys, "argv", ["hotpate", *command, "--help"]),
        redirect_stdout(io.StringIO()) as printed,
        suppress(SystemExit),
    ):
        runpy.run_module("hotpate", run_name="__main__")
    return printed.getvalue()


def command_blocks(command: list[str]) -> Iterator[str]:
    usage, *parts = help_of(command).strip().split("\n\n")
    yield f"### {' '.join(['hotpate', *command])}"
    yield textwrap.indent(wrapped(usage.removeprefix("usage: ")), "    ")
    subcommands = []
    for part in parts:
        title, _, body = part.partition("\n")
        if not title.endswith(":"):
            yield part[0].upper() + part[1:] + ("" if part[-1] in ".?" else ".")
            continue
        entries = [entry for entry in ENTRY.findall(body) if entry[1] != "-h, --help"]
        if nested := [entry for entry in entries if len(entry[0]) == 4]:
            title, entries = "commands", nested
            subcommands += [name for _, name, _ in nested]
        if entries:
            rows = [f"| `{name}` | {meaning} |" for _, name, meaning in entries]
            yield "\n".join([f"| {title.removesuffix(':')} | |", "|---|---|", *rows])
    for name in subcommands:
        yield from command_blocks([*command, name])


def wrapped(usage: str) -> str:
    """Wraps a usage line, but never inside square brackets."""
    joined = re.sub(r"\[.*?\]", lambda found: found[0].replace(" ", "\0"), usage)
    lines = textwrap.fill(joined, 96, subsequent_indent="    ", break_on_hyphens=False)
    return lines.replace("\0", " ")


def parsed(thing: Any) -> tuple[Any, list[str]]:
    source = inspect.getsource(thing)
    return ast.parse(source).body[0], source.splitlines()


def outline(node: ast.FunctionDef | ast.ClassDef, lines: list[str]) -> list[str]:
    """Returns the lines of a definition, down to the end of its docstring."""
    start, first = min(part.lineno for part in (node, *node.decorator_list)), node.body[0]
    if ast.get_docstring(node) or first.lineno == node.lineno:
        return lines[start - 1 : first.end_lineno]
    header = lines[start - 1 : first.lineno - 1]
    while not header[-1].endswith(":"):  # a comment on the first statement
        header.pop()
    return header if isinstance(node, ast.ClassDef) else [*header[:-1], f"{header[-1]} ..."]


def field(node: ast.AnnAssign, lines: list[str]) -> list[str]:
    """Returns a field's lines, with its comments and any blank line above them."""
    start = node.lineno - 1
    while lines[start - 1].lstrip().startswith("#"):
        start -= 1
    return lines[start - (not lines[start - 1]) : node.end_lineno]


def class_stub(kind: type) -> list[str]:
    """Outlines a class's public fields and methods, including those inherited within hotpate."""
    stub, seen = outline(*parsed(kind)), set()
    for owner in (base for base in kind.__mro__ if base.__module__.startswith("hotpate")):
        definition, lines = parsed(owner)
        for node in definition.body:
            if isinstance(node, ast.AnnAssign):
                name, shown = ast.unparse(node.target), field(node, lines)
            elif isinstance(node, ast.FunctionDef):
                name, shown = node.name, ["", *outline(node, lines)]
            else:
                continue
            is_public = not name.startswith("_") or name in ("__init__", "__call__", "__add__")
            if is_public and name not in seen:
                stub += shown[1:] if stub[-1].endswith(":") and not shown[0] else shown
            seen.add(name)
    return stub


def package_blocks(package: ModuleType) -> Iterator[str]:
    yield f"## The package `{package.__name__}`"
    yield inspect.getdoc(package) or ""
    # Functions come first, since they are what most readers look for.
    for name in sorted(package.__all__, key=lambda name: (not name.islower(), name)):
        thing = getattr(package, name)
        yield f"### {package.__name__}.{name}"
        if isinstance(thing, Mapping):
            yield f"A mapping to classes, with the keys {', '.join(f'`{key}`' for key in thing)}."
            continue
        stub = class_stub(thing) if inspect.isclass(thing) else outline(*parsed(thing))
        shown = (line for line in stub if not line.startswith("@public"))
        yield "\n".join(["```python", *shown, "```"])
        if options := (inspect.getdoc(thing) or "").partition("\nOptions:\n")[2]:
            names = re.findall(r"^ {4}(\w+):", options, re.MULTILINE)
            yield f"Its options are these flags: {', '.join(f'`{name}`' for name in names)}."


def main() -> None:
    blocks = [HEAD, "## Commands", *command_blocks([])]
    blocks += [*package_blocks(hotpate), *package_blocks(hotpate.mechanisms)]
    sys.stdout.buffer.write(("\n\n".join(blocks) + "\n").encode())


if __name__ == "__main__":
    main()
