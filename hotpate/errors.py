from .accounting.ledger import BudgetExhausted, LedgerError
from .teachers.errors import InputError


class SettingsError(ValueError):
    """The settings are invalid or hopeless. The message names the cause and the remedy."""


USER_ERRORS = (SettingsError, InputError, LedgerError, BudgetExhausted)
