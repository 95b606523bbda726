"""What names add to captures and launches, beside PyTorch's `emit_nvtx`. Needs an NVIDIA GPU.

usage: python benchmarks/names_cost.py

All sides start at once, and are then timed in turns on the same core. A capture is the whole
`with torch.cuda.graph(...)`, and the best of three models counts.
"""

import json
import re
from contextlib import ExitStack
from pathlib import Path

import sides

PROGRAM = Path(__file__).parent / "programs" / "named_captures.py"
HEAD = """\
| Run | First capture of the 7B model | Later captures | 2,000 captures | A launch |
| --- | ---: | ---: | ---: | ---: |"""

sides.PREFIXES["unnamed"] = [*sides.PREFIXES["recorded"][:-1], "--no-names", "--"]
# Each run's side, and the program's arguments.
RUNS = {
    "bare": ("bare", []),
    "`record --no-names`": ("unnamed", []),
    "`record`": ("recorded", []),
    "`emit_nvtx`, recorded": ("unnamed", ["nvtx"]),
}


def _figures(process):
    (process.folder / "go0").touch()
    return json.loads(process.wait_for(lambda: re.search(r"figures=(.*)\n", process.output))[1])


def main():
    with ExitStack() as stack:
        processes = {
            name: stack.enter_context(sides.started(side, ["python3", PROGRAM, *arguments]))
            for name, (side, arguments) in RUNS.items()
        }
        for process in processes.values():
            process.wait_for(lambda process=process: any(process.folder.glob("ready.*")))
        print(HEAD)
        for name, process in processes.items():
            figures = _figures(process)
            cells = [f"{figures[each] * 1e3:.1f} ms" for each in ("first", "later")]
            cells += f"{figures['server']:.2f} s", f"{figures['launch'] * 1e6:.2f} µs"
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
