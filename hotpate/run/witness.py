"""A witness of a run's latest charge, apart from both its state and its ledger.

It is an empty, hidden file in the output folder, named after a random token that the ledger draws
for each charge. So it tells nothing, and a ledger from before that charge does not know its name.
Renaming is atomic: of two copies of a run that go on at once, only one gets to use its noise.
"""

from pathlib import Path

from hotpate.accounting.durability import make_folder, sync_folder
from hotpate.accounting.ledger import Stamp
from hotpate.errors import SettingsError


class OutOfStep(SettingsError):
    """Another copy of the run has gone further, and the output folder is its own."""


class Witness:
    """With no folder, there is no file."""

    def __init__(self, folder: Path | None, run_name: str) -> None:
        self._folder, self._prefix = folder, f".hotpate-{run_name}-"

    def exists(self) -> bool:
        return bool(self._files())

    def take_up(self, stamp: Stamp, may_be_missing: bool) -> None:
        """Refuses a ledger that does not end with the charge that the folder has seen."""
        if self._folder is None:
            return
        latest = self._folder / f"{self._prefix}{stamp.token}"
        if not self.exists():
            if not may_be_missing:
                raise SettingsError(
                    f"{self._folder} lacks the hidden file {self._prefix}*, so the run's state may "
                    "be an older copy; bring back that file, or start a new run in another --out"
                )
            make_folder(self._folder)
            latest.touch()
            sync_folder(self._folder)
        if self._files() != [latest]:
            self.advance(stamp)  # it may have stopped between a charge and the renaming
        if self._files() != [latest]:
            raise self._out_of_step()

    def advance(self, stamp: Stamp) -> None:
        if self._folder is not None:
            before = self._folder / f"{self._prefix}{stamp.previous_token}"
            try:
                before.rename(self._folder / f"{self._prefix}{stamp.token}")
            except FileNotFoundError:
                raise self._out_of_step() from None
            sync_folder(self._folder)

    def remove(self) -> None:
        for path in self._files():
            path.unlink()

    def _files(self) -> list[Path]:
        return [] if self._folder is None else list(self._folder.glob(f"{self._prefix}*"))

    def _out_of_step(self) -> OutOfStep:
        return OutOfStep(
            f"{self._folder} and the run's ledger differ on its latest charge, and older copies "
            "would spend the budget twice; bring back the latest folder, state and ledger"
        )
