"""Times `trim`, `reduce` and `export` as commands, beside msgpack unpacking a million records.

usage: sharing.py [CALLS]
"""

import os
import sys
import tempfile
from pathlib import Path

from check_speed import command_cost, reference_seconds
from mixed_trace import TRACES

from graphreel.format.writer import write_trace

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from support.graphs import Program  # noqa: E402

ON_MANY_CALLS = [
    "trim --launch last",
    "trim --calls {half}-",
    "trim --share",
    "export --to perfetto",
    "export --to parquet",
    "export --to csv",
    "export --to sarif",
    "export --to dot",
]
ON_SAMPLES = [
    ("reduce --verdict refused", "decode-update"),
    ("reduce --device soft --divergence crash", "update-cases"),
    ("export --to cuda", "decode-update"),
    ("export --to svg", "gpt2-decode"),
]


def refusal_trace(nodes):
    """Two captured chains. The second has one more node, in its middle."""
    program, steps = Program(), [f"kernel{number % 37}" for number in range(nodes)]
    executable = program.instantiate(program.capture(*steps))
    steps.insert(nodes // 2, "extra")
    program.update(executable, program.capture(*steps), "TOPOLOGY_CHANGED")
    return program.build()


def main(calls=1_000_000):
    reference = reference_seconds()
    print(f"Processor time on {os.cpu_count()} cores; msgpack takes {reference:.2f} s.\n")
    print("| Command | Trace | Time | Peak |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)

        def row(command, label, path):
            seconds, peak = command_cost(command, path)
            print(f"| `{command}` | {label} | {seconds:.1f} s | {peak:,} MiB |", flush=True)

        for size in calls // 10, calls:
            write_trace(TRACES["mixed"](size), path := Path(f"{size}.reel"))
            for command in ON_MANY_CALLS:
                row(command.format(half=size // 2), f"{size:,} calls", path)
        for nodes in 1_000, 10_000:
            write_trace(refusal_trace(nodes), path := Path(f"refusal-{nodes}.reel"))
            row("reduce --verdict refused", f"two graphs of {nodes:,} nodes", path)
        for command, name in ON_SAMPLES:
            row(command, f"`{name}.reel`", ROOT / "traces" / f"{name}.reel")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
