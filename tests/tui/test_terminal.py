"""The command itself, in a pseudo-terminal."""

import termios

import pytest

from graphreel.format.writer import write_trace
from support.running import GRAPHREEL, TRACES, graphreel
from support.showcase import showcase
from support.terminal import Terminal

SAMPLE = TRACES / "stale-pointer.reel"


@pytest.mark.parametrize("quit_key", ["q", "\x03"])
def test_it_shows_the_finding_and_leaves_the_terminal_intact(quit_key):
    with Terminal([*GRAPHREEL, "view", SAMPLE]) as terminal:
        terminal.wait_for("error[stale-pointer]")
        terminal.send("\r")
        terminal.wait_for("1 node, 0 edges")
        terminal.send(quit_key)
        assert terminal.finish() == 0
        for undoing in "?1049l", "?25h", "?1000l":  # the other screen, the cursor, the mouse
            assert f"\x1b[{undoing}".encode() in terminal.output
        assert termios.tcgetattr(terminal.theirs) == terminal.modes


def test_it_refuses_what_is_no_terminal():
    done = graphreel("view", SAMPLE)
    assert (done.returncode, done.stdout) == (2, "")
    assert "view needs a terminal" in done.stderr


def test_an_unreadable_file_is_reported_before_the_ui_starts(tmp_path):
    (path := tmp_path / "bad.reel").write_text("no trace")
    with Terminal([*GRAPHREEL, "view", SAMPLE, path]) as terminal:
        assert terminal.finish() == 2
        assert b"is not a graphreel trace" in terminal.output and b"\x1b" not in terminal.output


def test_a_column_that_turns_out_bad_gives_a_message(tmp_path):
    trace = showcase()
    trace.calls = trace.calls.replace(stack=trace.calls["stack"] + 1000)
    write_trace(trace, path := tmp_path / "bad.reel")
    with Terminal([*GRAPHREEL, "view", path]) as terminal:
        terminal.wait_for("column 'stack'")
        terminal.send("2356q")
        terminal.finish()
        assert b"Traceback" not in terminal.output
