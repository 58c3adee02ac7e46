"""Teachers' whole distributions at a few prefixes, in memory or saved for another analysis."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from hotpate.dropin.arrays import Distributions
from hotpate.errors import SettingsError
from hotpate.teachers.backends.reductions import Floats
from hotpate.teachers.data.tables import read_text
from hotpate.teachers.prompts.partition import Layout

_VALUES_AT_ONCE = 2**23


@dataclass(frozen=True)
class Ensemble:
    # Gives [teachers, prefixes, classes]. A file is mapped anew for each tile, so that the pages
    # already read leave memory.
    array: Callable[[], Any]
    prefixes: Sequence[str]
    public: Floats | None = None  # [prefixes, classes]
    tokens: Sequence[str] | None = None
    layout: Layout = "pooled"
    is_from_private_data: bool = True
    population: int | None = None  # if these teachers were picked at random from so many more

    @property
    def teachers(self) -> int:
        return len(self.array())

    @property
    def classes(self) -> int:
        return int(self.array().shape[-1])

    def rows(self, prefix: int) -> Iterator[Floats]:
        """Each teacher's distribution at one prefix, checked."""
        height = max(1, _VALUES_AT_ONCE // self.classes)
        for first in range(0, self.teachers, height):
            whole = Distributions(self.array(), are_logits=False)
            yield from whole.tile(slice(first, first + height), slice(prefix, prefix + 1))[:, 0]

    def public_at(self, prefix: int) -> Floats:
        """The public prompt's distribution at a prefix, or the uniform one if there is none."""
        uniform = np.full(self.classes, 1 / self.classes)
        return uniform if self.public is None else self.public[prefix]

    def name_of(self, token: int) -> str:
        return str(token) if self.tokens is None else self.tokens[token]

    def drawn_from(self, population: int) -> Self:
        if population <= self.teachers:
            raise SettingsError(
                f"--population must be above the {self.teachers:,} teachers that vote"
            )
        return replace(self, population=population)

    @classmethod
    def of(cls, probs: Any, layout: Layout | None) -> Self:
        """From an array, or from a .npy file and the notes that `save` put beside it."""
        notes: dict[str, Any] = {}
        if isinstance(probs, str | os.PathLike):
            array: Callable[[], Any] = partial(_mapped, Path(probs))
            if (path := _notes_path(Path(probs))).exists():
                notes = _read_notes(path, array().shape)
        else:
            array = partial(_same, probs if hasattr(probs, "shape") else np.asarray(probs))
        try:
            Distributions(array(), are_logits=False)
        except ValueError as error:
            raise SettingsError(f"--probs: {error}") from None
        shape = array().shape
        if 0 in shape or shape[-1] < 2:
            raise SettingsError("--probs needs one teacher or more, and two classes or more")
        numbers = [f"query {number}" for number in range(shape[1] if len(shape) == 3 else 1)]
        return cls(
            array, **{"prefixes": numbers, **notes, **({"layout": layout} if layout else {})}
        )

    def save(self, path: Path) -> None:
        notes = {
            "prefixes": list(self.prefixes),
            "public": None if self.public is None else self.public.tolist(),
            "tokens": self.tokens,
            "layout": self.layout,
            "is_from_private_data": self.is_from_private_data,
            "population": self.population,
        }
        for file in (path, _notes_path(path)):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch(mode=0o600, exist_ok=False)
        np.save(path, self.array())
        _notes_path(path).write_text(json.dumps(notes))


def check_free(path: Path) -> None:
    if path.suffix != ".npy":
        raise SettingsError("--save-probs takes a name that ends in .npy")
    if path.exists() or _notes_path(path).exists():
        raise SettingsError(f"{path} or its notes exist; choose another --save-probs")


def _notes_path(path: Path) -> Path:
    return path.with_suffix(".notes.json")


def _same(array: Any) -> Any:
    return array


def _mapped(path: Path) -> Any:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError):
        raise SettingsError(f"cannot read {path}; --probs takes a file from numpy.save") from None


def _read_notes(path: Path, shape: tuple[int, ...]) -> dict[str, Any]:
    try:
        notes: dict[str, Any] = json.loads(read_text(path))
        if notes["public"] is None:  # saved from a bare array, which may have no axis of prefixes
            fits = (len(notes["prefixes"]),) == (shape[1:-1] or (1,))
        else:
            notes["public"] = np.array(notes["public"])
            sizes = (len(notes["prefixes"]), len(notes["tokens"]))
            fits = notes["public"].shape == sizes == shape[1:]
        if fits:
            return notes
    except (KeyError, TypeError, ValueError):
        pass
    raise SettingsError(f"{path} does not describe the array beside it; remove it")
