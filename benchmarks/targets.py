"""A measurement beside its target, as a row of the table that `all.py` prints."""

import shutil
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
# The benchmarks build and run programs as the tests do.
sys.path.insert(0, str(HERE.parent / "tests"))

HAS_GPU = Path("/dev/nvidiactl").exists() and bool(shutil.which("nvcc"))
HEAD = "| Work | Target | graphreel | Peer or reference | Result |\n" + "| --- " * 5 + "|"


class Row(NamedTuple):
    work: str
    target: str
    ours: str = ""
    peer: str = ""
    result: str = "needs a GPU"

    def measured(self, ours, peer, is_met):
        return self._replace(ours=ours, peer=peer, result="met" if is_met else "**missed**")

    def failed(self, error):
        print(f"{self.work}: {error}", file=sys.stderr, flush=True)
        return self._replace(result=f"**failed**: {type(error).__name__}")

    def __str__(self):
        return f"| {' | '.join(self)} |"


def show(rows):
    print(HEAD, flush=True)
    for row in rows:
        print(row, flush=True)
