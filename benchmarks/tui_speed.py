"""Times `graphreel view` in a pseudo-terminal, beside the smallest Textual app.

    python benchmarks/tui_speed.py [--verbose] [--80x24] [CASE ...]

A key's time runs from its byte to the end of the frame that answers it. The keys start at the
first paint, so they compete with the analyses. Slow work shows "Working…" and fills in later.
"""

import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from mixed_trace import TRACES

from graphreel.format.writer import write_trace
from support.replaying import sample
from support.terminal import Terminal

SIZE = (80, 24) if "--80x24" in sys.argv else (200, 60)
SMALLEST_APP = """
from textual.app import App
from textual.widgets import Static
class Smallest(App):
    def compose(self): yield Static("Findings")
    def on_key(self): self.query_one(Static).update(str(__import__("time").time()))
Smallest().run()
"""
DOWN, ENTER, BACK = "\x1b[6~", "\r", "["
GRAPH_KEYS = ["2", *"jjjJJLLKk", DOWN, *"Gga", *"jjjJLLK", DOWN, DOWN, *"Gkg", ENTER, BACK, *"nazz"]
# While an analysis runs, a key that changes nothing would be timed until that analysis is shown.
ALL_KEYS = [
    *"jjjkG",
    *"271" * 4,
    *GRAPH_KEYS,
    *["5", *"jjjj", DOWN, DOWN, *"Gkka", DOWN, *"g!!", ":", *"500000", ENTER, *"jjk"],
    *["3", *"jkjnk", ENTER, *"jj", BACK],
    *["6", *"jjj", DOWN, *"Gk"],
    *["7", *"jjjjn", " ", *"jjG"],
    *["4", "?", "q", *"123567"],
]
CASES = {
    "small": ("10,000 mixed calls", "mixed", 10_000, ALL_KEYS),
    "mixed": ("a million mixed calls", "mixed", 1_000_000, ALL_KEYS),
    "recapture": ("a million calls, capturing each step", "recapture", 1_000_000, ALL_KEYS),
    "many": ("a million calls, many graphs", "many_graphs", 1_000_000, ALL_KEYS),
    "nodes": ("a million calls, updating nodes", "node_update", 1_000_000, ALL_KEYS),
    "chain": ("a graph of 20,000 nodes", "chain", 20_000, GRAPH_KEYS * 2),
    "model": ("a 7B model with GPU times", "model", 0, ALL_KEYS),
    "fan": ("a fan-out of 1,000", "fan", 1_000, GRAPH_KEYS * 2),
}
FRAME_GAP = 0.004
BETWEEN_KEYS = 0.1


def answer_time(terminal, key):
    terminal.send(key)
    sent = time.perf_counter()
    if not terminal.read(2):
        return None
    last = time.perf_counter()
    while terminal.read(FRAME_GAP):
        last = time.perf_counter()
    return last - sent


def busy_seconds(terminal):
    """The CPU time of the thread that answers keys, which other programs' load leaves alone."""
    pid = terminal.process.pid
    return int(Path(f"/proc/{pid}/task/{pid}/schedstat").read_text().split()[0]) / 1e9


def drain(terminal, seconds):
    while terminal.read(seconds):
        pass


def measure(command, keys):
    with Terminal(command, SIZE) as terminal:
        terminal.wait_for("Findings")
        painted, times = (time.perf_counter() - terminal.started, busy_seconds(terminal)), []
        for key in keys:
            drain(terminal, BETWEEN_KEYS)
            before = busy_seconds(terminal)
            if (seconds := answer_time(terminal, key)) is not None:
                times.append((seconds, busy_seconds(terminal) - before, key))
        drain(terminal, 2)
        status = Path(f"/proc/{terminal.process.pid}/status").read_text()
        return painted, times, int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def report(title, command, keys):
    painted, times, memory = measure(command, keys)
    ms = sorted(1000 * seconds for seconds, _, _ in times)
    spread = statistics.median(ms), ms[len(ms) * 95 // 100], ms[-1]
    cells = [
        title,
        f"{painted[0]:.2f} s ({painted[1]:.2f} s)",
        *(f"{each:.0f} ms" for each in spread),
        f"{max(1000 * cpu for _, cpu, _ in times):.0f} ms",
        f"{memory:.0f} MB",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    if "--verbose" in sys.argv:
        print("Each key's ms, and its CPU's:")
        print(" ".join(f"{key!r}:{1000 * wall:.0f}/{1000 * cpu:.0f}" for wall, cpu, key in times))


def main():
    wanted = [word for word in sys.argv[1:] if word in CASES] or CASES
    with tempfile.TemporaryDirectory() as folder:
        # As after an ordinary install, where the modules are compiled.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.setdefault("PYTHONPYCACHEPREFIX", folder)
        view = [sys.executable, "-m", "graphreel", "view"]
        write_trace(TRACES["mixed"](1000), warm := Path(folder, "warm.reel"))
        measure([*view, warm], "")
        print(
            "| Trace | First paint (CPU) | Key: median | 95% | Slowest | Most CPU | Peak memory |"
        )
        print("| --- | --- | --- | --- | --- | --- | --- |")
        report("(the smallest Textual app)", [sys.executable, "-c", SMALLEST_APP], "j" * 30)
        for name in wanted:
            title, kind, size, keys = CASES[name]
            write_trace(
                sample("llama_7b_timed") if kind == "model" else TRACES[kind](size),
                path := Path(folder, f"{name}.reel"),
            )
            report(title, [*view, path], keys)


if __name__ == "__main__":
    main()
