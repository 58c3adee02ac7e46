import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from hotpate.accounting.errors import BudgetExhausted, LedgerError
from hotpate.teachers.errors import BackendError, InputError


class SettingsError(ValueError):
    """The settings are invalid or cannot work. The message names the cause and the remedy."""


USER_ERRORS = (SettingsError, InputError, LedgerError, BudgetExhausted, BackendError)

# The warning on any output that shows private data, or figures computed from it without noise.
PRIVATE_DATA = "PRIVATE DATA, for its owner's eyes only. No budget was spent."

_CHOICES = "inf|solo|pooled|argmax|guided|blend|plain|float32|top-k|samples"
_CHOICES += "|teachers|student|finetune|prompt|row"
_FLAG = re.compile(rf"(?<!\S)--([a-z][a-z-]*)(?: ({_CHOICES})\b)?")


def unknown_option(owner: str, name: str, known: Iterable[str]) -> TypeError:
    like = get_close_matches(name, known, n=1)
    hint = f"; did you mean {like[0]!r}?" if like else ""
    return TypeError(f"{owner} has no option {name!r}{hint}")


def as_arguments(message: str, **renamed: str) -> str:
    """Rewrites flags as Python keywords: `--layout solo` becomes `layout="solo"`."""

    def argument(found: re.Match[str]) -> str:
        name, value = found[1].replace("-", "_"), found[2]
        given = "" if value is None else "=math.inf" if value == "inf" else f'="{value}"'
        return f"`{renamed.get(name, name)}{given}`"

    return _FLAG.sub(argument, message.replace("--labels A,B or @FILE", "--labels"))


@contextmanager
def naming_arguments(**renamed: str) -> Iterator[None]:
    """Makes errors name Python keywords instead of flags. `renamed` maps options to keywords."""
    try:
        yield
    except USER_ERRORS as error:
        error.args = (as_arguments(str(error), **renamed),)
        raise
