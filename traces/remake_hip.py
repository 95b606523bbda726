"""Records the HIP traces anew, on AMD's runtime over the soft GPU. It needs no GPU.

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


def remake(output, workload, *options, **kernels):
    with tempfile.TemporaryDirectory() as scratch:
        command = hip_command(workload, Path(scratch), **kernels)
        done, trace = record(Path(scratch), *command, options=options, env=soft_environment())
        done.check_returncode()
        write_trace(without_machine(trace), output, force=True)
    print(done.stdout, end="")


if __name__ == "__main__":
    remake(TRACES / "hip-update.reel", "hip_update.c")
    pipeline = TRACES.parent / "tests/recorded/values/pipeline_hip.reel"
    remake(pipeline, "pipeline.c", "--memory", source="pipeline_kernels.cu")
