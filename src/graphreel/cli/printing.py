"""Results on stdout and progress on stderr, with control characters escaped."""

import json
import sys
from collections.abc import Iterable

from graphreel.text import plain


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{plain(line)}\n" for line in lines)


def print_status(line: str) -> None:
    print(plain(line), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    """Prints dicts, lists, dataclasses and msgspec structs, in ASCII so that text stays text."""
    import msgspec

    print(json.dumps(msgspec.to_builtins(value)))
