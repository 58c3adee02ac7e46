class LedgerError(ValueError):
    """A ledger cannot be opened, or cannot take a run."""


class BudgetExhausted(RuntimeError):
    """The budget that is left cannot pay for another answer. The refused one cost nothing."""
