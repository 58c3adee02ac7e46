"""Reads each row's user ID. Two people must never become one user, nor one person two."""

import re
import unicodedata
from collections.abc import Callable

from ..errors import InputError
from .values import Numeral, as_text, one_spelling

_WHOLE = re.compile(r"(-?\d+)[.,]00?", re.ASCII)  # 1,000 and 1.000 may be a thousand
_ADDRESS = re.compile(r"[^@\s<>]+@[^@\s<>.]+\.[^@\s<>]+")
_WRAPPED_ADDRESS = re.compile(rf"(?:[^<]*<|mailto:)({_ADDRESS.pattern})>?")
# IDs that only look like numbers: 3.10 may be member 10 of household 3, and 1e3 a hex code.
_CODE = re.compile(r"[+-]?\d+\.\d*[1-9]\d*|\d+,(?!\d{3}$)\d*[1-9]\d*|\d+e\d+", re.ASCII)
_SCIENTIFIC = re.compile(r"\d(?:[.,](\d+))?[eE]\+(\d\d)", re.ASCII)
_SHORTENED_FROM = 11  # the exponent from which a spreadsheet saves only a number's first digits
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"))
_LONGEST_NUMBER = 100


def user_identity(text: str) -> str:
    """One spelling for IDs that surely are one person: 7 and 7.0, or an address in any case."""
    text = unicodedata.normalize("NFC", text.strip())
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    address = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).lower())
    return address if _ADDRESS.fullmatch(address) else text


def _loose_spelling(user: str) -> str:
    """One spelling for IDs that may be one person."""
    if user.isascii() and user.isalnum():
        return user.lower()
    text = " ".join(unicodedata.normalize("NFKC", user.translate(_INVISIBLE)).casefold().split())
    if wrapped := _WRAPPED_ADDRESS.fullmatch(text):
        return wrapped[1]
    if len(text) > _LONGEST_NUMBER or _CODE.fullmatch(text):
        return text.replace(",", ".")
    return one_spelling(text)


class Users:
    """Reads each row's ID from that row alone. Other rows can only cause a refusal."""

    def __init__(self, spelling: Callable[[str], str]) -> None:
        self._spelling = spelling
        self._first: dict[str, tuple[str, str]] = {}  # a user and its place, by loose spelling

    def read(self, value: object, place: str) -> str:
        """The user's identity, or "" if the row has none."""
        user = self._spelling(as_text(value, place))
        if not user or self._spelling is not user_identity:
            return user
        _refuse_if_shortened(user, place)
        is_number = isinstance(value, Numeral) and "e" in user.lower()
        loose = one_spelling(user) if is_number else _loose_spelling(user)
        first, first_place = self._first.setdefault(loose, (user, place))
        if first != user:
            raise InputError(
                f"{first_place} and {place} have user IDs that differ only in letter case, spacing "
                "or how a number or an address is written, so they may be one person or two; spell "
                "one person's ID one way, and give two people IDs that differ in more than that"
            )
        return user


def _refuse_if_shortened(user: str, place: str) -> None:
    number = _SCIENTIFIC.fullmatch(user)
    if number and int(number[2]) >= max(_SHORTENED_FROM, len(number[1] or "") + 1):
        raise InputError(
            f"{place} has a user ID that was rounded to scientific notation, so several people "
            "may share it; export the data again, with the IDs as text"
        )
