"""Numbers and untrusted text as people read them."""

import re
from collections.abc import Sequence

# Control characters, and those that reorder or hide the text around them.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff]"
)


def plain(text: str) -> str:
    """One line that a terminal shows as it is. All text from a trace passes through here."""
    return text if text.isprintable() else _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def counted(count: int, noun: str, plural: str = "") -> str:
    if count != 1:
        noun = plural or noun + ("es" if noun.endswith(("ch", "ss", "sh", "x")) else "s")
    return f"{count:,} {noun}"


def shortened(lines: Sequence[str], most: int) -> list[str]:
    """The first lines, and then how many are left out."""
    rest = len(lines) - most
    return [*lines] if rest <= 1 else [*lines[:most], f"and {rest:,} more"]


def ellipsized(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _scaled(value: float, step: int, units: tuple[str, ...]) -> str:
    index = 0
    while abs(value) >= step and index < len(units) - 1:
        value, index = value / step, index + 1
    digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}".removesuffix(".0")
    return f"{digits} {units[index]}"


def size_text(size: int) -> str:
    return _scaled(size, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def duration_text(nanoseconds: int) -> str:
    return _scaled(nanoseconds, 1000, ("ns", "µs", "ms", "s"))
