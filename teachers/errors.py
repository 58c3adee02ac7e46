class InputError(ValueError):
    """A data file, template or model cannot be used. The message never quotes private text."""


class BackendError(RuntimeError):
    """An engine or a server failed. No token was released from an incomplete set of votes."""
