"""The process that reads a test run's journals, and answers at the end of each phase of a test."""

import json
import sys
from pathlib import Path

import msgspec

from graphreel.pytest_plugin.attribution import Checker, CheckRequest


def main(journal_prefix: str, folder: str) -> None:
    checker = Checker(Path(journal_prefix), Path(folder))
    for line in sys.stdin.buffer:
        response = checker.respond(msgspec.convert(json.loads(line), CheckRequest))
        print(json.dumps(msgspec.to_builtins(response)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
