"""The weights of a training so far. All of them follow from noisy sums."""

import io
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from hotpate.errors import SettingsError
from hotpate.files import replace_file
from hotpate.training.adapters import trainable


@dataclass(repr=False)
class Checkpoint:
    path: Path | None  # None for a run that cannot be resumed
    model: Any
    steps: int = 0
    lost: int = 0  # of those steps, which were paid for and are not in the weights
    adam: Any = None  # the optimizer's state

    def restore(self) -> bool:
        """Puts the saved weights into the model, if there are any."""
        if not (self.path and self.path.exists()):
            return False
        try:
            saved = torch.load(self.path, self.model.device, weights_only=True)
            for parameter, weight in zip(trainable(self.model), saved["weights"], strict=True):
                parameter.data.copy_(weight)
            self.steps, self.lost, self.adam = saved["steps"], saved.get("lost", 0), saved["adam"]
        except (EOFError, KeyError, OSError, RuntimeError, ValueError, pickle.PickleError):
            raise SettingsError(
                f"{self.path} is damaged; restore it, or remove it and lose the steps so far"
            ) from None
        return True

    def save(self, steps: int, adam: Any) -> None:
        if self.path:
            weights = [parameter.data for parameter in trainable(self.model)]
            saved = {"steps": steps, "lost": self.lost, "weights": weights, "adam": adam}
            torch.save(saved, content := io.BytesIO())
            replace_file(self.path, content.getvalue(), mode=0o600)
