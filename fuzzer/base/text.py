"""Keeping text from users, targets and models inert on a terminal."""


def printable(text: str, keep: str = "") -> str:
    """`text` with every control character outside `keep` written as an escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
