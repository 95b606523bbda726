"""Records hip-update.reel anew, on AMD's runtime over the soft GPU. It needs no GPU.

usage: python traces/remake_hip.py
"""

import sys
import tempfile
from pathlib import Path

TRACES = Path(__file__).resolve().parent
sys.path.insert(0, str(TRACES.parent / "tests"))

from graphreel.format.scrubbing import without_machine  # noqa: E402
from graphreel.format.writer import write_trace  # noqa: E402
from support.fake import record  # noqa: E402
from support.hip import hip_command, soft_environment  # noqa: E402

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        done, trace = record(folder, *hip_command("hip_update.c", folder), env=soft_environment())
        done.check_returncode()
        write_trace(without_machine(trace), TRACES / "hip-update.reel", force=True)
    print(done.stdout, end="")
