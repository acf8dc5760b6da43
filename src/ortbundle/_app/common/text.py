"""Text for people. Names come from binaries and users, so none of them is trusted."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Return `text` with control, format and undecodable characters spelled as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def printable_lines(text: str) -> str:
    """As `printable`, but keep the line ends."""
    return "\n".join(map(printable, text.split("\n")))


def format_megabytes(size: float) -> str:
    """Return a size in decimal megabytes, with one decimal place for small files."""
    return f"{size / 1e6:,.0f} MB" if size >= 10**7 else f"{size / 1e6:.1f} MB"


def first_few(items: Sequence[str], count: int = 5) -> tuple[str, ...]:
    """Return the first items of a list, and then one that counts the rest."""
    rest = len(items) - count
    return (*items[:count], *([f"and {rest:,} more"] if rest > 0 else []))


def join_first_few(items: Sequence[str], count: int = 5) -> str:
    """As `first_few`, in one line."""
    return " ".join((", ".join(items[:count]), *first_few(items, count)[count:]))


def format_version(version: Sequence[int]) -> str:
    return ".".join(map(str, version))
