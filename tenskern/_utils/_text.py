"""Users' text in messages."""


def printable(text: object) -> str:
    """Users' text for one line of a log, with line breaks and terminal codes spelt out."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in str(text))
