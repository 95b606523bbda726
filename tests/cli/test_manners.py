"""What holds for the whole command line: completion, progress, pipes and a quick --help."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.running import GRAPHREEL, TRACES


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("che", "check"),
        ("check --fail", "--fail-on"),
        ("check --fail-on w", "warning"),
        ("check run.reel --ignore stale-p", "stale-pointer"),
        ("replay run.reel --on h", "hip"),
        ("diff ru", "compopt -o default"),
        ("record -o ru", "compopt -o default"),
        ("record -- python se", "compopt -o default"),
    ],
)
def test_bash_completes(typed, offered):
    script = f"""
        eval "$(graphreel completion bash)"
        compopt() {{ echo -n compopt "$@"; }}
        COMP_WORDS=(graphreel {typed}); COMP_CWORD={len(typed.split())}
        _graphreel_completion graphreel; echo "${{COMPREPLY[@]}}"
    """
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == (offered, "")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *GRAPHREEL[1:], "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "pandas", "msgspec", "textual", "pytest", "graphreel.spec"}


SLOW = """
import time
from graphreel.cli import progress
progress._QUIET_SECONDS = 0
with progress.progress("checking") as show:
    show(3, 1200)
    time.sleep(0.7)
"""


def test_progress_shows_on_a_terminal_alone_and_is_erased():
    assert subprocess.run([sys.executable, "-c", SLOW], capture_output=True).stderr == b""
    screen, terminal = pty.openpty()
    done = subprocess.run([sys.executable, "-c", SLOW], stdout=subprocess.PIPE, stderr=terminal)
    shown = os.read(screen, 4096)
    os.close(screen), os.close(terminal)
    assert b"checking: 3 of 1,200" in shown and shown.endswith(b"\r\x1b[K") and not done.stdout


@pytest.mark.parametrize(
    "words", ["info", "check", "check --json", "updates", "calls --all", "export --to dot -o -"]
)
def test_a_closed_pipe_ends_a_command_quietly(words):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*GRAPHREEL, *words.split(), TRACES / "stale-pointer.reel"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")
