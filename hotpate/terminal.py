"""Users' text on a terminal."""


def printable(text: str) -> str:
    """A record, a label or a name must not be able to send commands to the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
