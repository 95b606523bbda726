"""A launch that `replay` cannot read back is no clean result."""

import json

from graphreel.format.writer import write_trace
from support.graphs import Program
from support.running import graphreel


def not_compared(folder, program, *options):
    """What both `replay` and `diff` list, as they exit with 2."""
    write_trace(program.build(), folder / "run.reel")
    replayed = graphreel("replay", "run.reel", *options, "--json", cwd=folder)
    compared = graphreel("diff", "run.reel", "run-replay.reel", "--json", cwd=folder)
    for done in replayed, compared:
        assert done.returncode == 2 and "1 launch were not read back" in done.stderr, done.stdout
    (found,), (again,) = (json.loads(each.stdout)["not_compared"] for each in (replayed, compared))
    assert found == again
    return found["call"], found["reason"]


def test_a_launch_during_a_capture(tmp_path):
    program = Program("hip")
    executable = program.instantiate(program.graph("work"))
    program.call("create_stream", stream=(stream := program.new("stream")))
    inside = {"stream": stream, "graph": program.new("graph"), "capture": "ACTIVE"}
    program.call("begin_capture", stream=stream, graph=inside["graph"], capture_mode="RELAXED")
    number = program.launch(executable) + 1
    program.call("end_capture", **inside)
    call, reason = not_compared(tmp_path, program, "--device", "soft")
    assert call == number and "a capture was open" in reason


def test_a_launch_whose_arguments_fill_the_log(driver, tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_FULL_LOG", "1")
    program = Program()
    number = program.launch(program.instantiate(program.graph("work"))) + 1
    call, reason = not_compared(tmp_path, program, "--driver", driver)
    assert call == number and "over 16 MiB" in reason
