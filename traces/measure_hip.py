"""Replays updates on a HIP release, keeps its answers for the tests, and compares the rules.

usage: python traces/measure_hip.py RELEASE [TRACE...]
       python traces/measure_hip.py RELEASE --record SEED

With traces, it compares those and keeps nothing. With --record, it first records the HIP programs
again, on that release. It needs no GPU, and exits with 1 if a prediction is wrong.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from graphreel.format.reader import read_trace
from graphreel.format.scrubbing import without_machine
from graphreel.format.writer import write_trace
from support import release_rules
from support.fake import record
from support.hip import build_hip_program, code_object, installed_hip, soft_environment
from support.replaying import on_soft
from support.running import TESTS, WORKLOADS


def record_program(release, name, *arguments):
    with tempfile.TemporaryDirectory() as scratch:
        folder, source = Path(scratch), TESTS / "updates" / "programs" / f"{name}.c"
        (kernels := folder / "kernels.co").write_bytes(
            code_object(WORKLOADS / "two_vendors_kernels.cu")
        )
        program = build_hip_program(
            source, folder / name, "-O0", "-w", runtime=installed_hip(release)
        )
        _, trace = record(folder, program, kernels, *arguments, env=soft_environment())
        write_trace(without_machine(trace), release_rules.RECORDED / f"{name}.reel", force=True)


def main(release, traces, seed):
    if seed:
        record_program(release, "hip_releases")
        record_program(release, "hip_update_mix", seed, "200")
    lines, mistakes = [], 0
    for path in traces or release_rules.MEASURED_TRACES:
        trace = read_trace(path)
        answers = release_rules.replayed_answers(on_soft(trace, version=release))
        compared, wrong = release_rules.compare_with_rules(trace, release, answers)
        print(
            f"{path.name}: {compared - len(wrong):,} right of {compared:,}; {len(answers):,} in all"
        )
        for call, answer, verdict in wrong:
            print(f"  call {call}: replayed {answer}, predicted {verdict}")
        lines.append(f'"{path.stem}": {json.dumps(answers, separators=(",", ":"))}')
        mistakes += len(wrong)
    if not traces:
        release_rules.answers_path(release).write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return int(mistakes > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("release")
    parser.add_argument("traces", nargs="*", type=Path)
    parser.add_argument("--record", dest="seed")
    sys.exit(main(**vars(parser.parse_args())))
