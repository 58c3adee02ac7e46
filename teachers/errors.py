class InputError(ValueError):
    """A data file, template or model cannot be used. The message never quotes private text."""
