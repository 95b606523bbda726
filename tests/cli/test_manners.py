"""What holds for the whole command line: completion, progress, pipes and a quick --help."""

import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.running import GRAPHREEL, TRACES, graphreel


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


@pytest.mark.parametrize(
    "words", ["info", "check", "check --json", "calls --all", "export --to dot -o -", "--help"]
)
def test_a_full_stdout_is_trouble_and_not_a_finding(words):
    command = [*GRAPHREEL, *words.split(), TRACES / "stale-pointer.reel"]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "No space left on device" in done.stderr


@pytest.mark.parametrize(
    ("words", "exit_code"),
    [
        ("check", 1),
        ("trim", 2),
        ("export --to parquet", 2),
        ("export --to sarif -o -", 2),
        ("record -- cat", 2),
    ],
)
def test_a_deleted_working_directory_works_or_is_named(words, exit_code, tmp_path):
    command = [*GRAPHREEL, *words.split(), TRACES / "stale-pointer.reel"]
    shell = ["sh", "-c", 'mkdir gone && cd gone && rmdir ../gone && exec "$@"', "sh"]
    done = subprocess.run([*shell, *command], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == exit_code and "Traceback" not in done.stderr
    assert exit_code != 2 or "the working directory has been deleted" in done.stderr


@pytest.mark.parametrize("words", ["trim -o", "reduce -o", "check --write-baseline"])
def test_force_does_not_overwrite_the_input(words, tmp_path):
    name, option = words.split()
    path = Path(shutil.copy(TRACES / "stale-pointer.reel", tmp_path))
    done = graphreel(name, path, "--force", option, path)
    assert done.returncode == 2 and "is the input" in done.stderr
    assert path.read_bytes() == (TRACES / "stale-pointer.reel").read_bytes()


def as_user(*words):
    # Root may list any folder, unless it gives up these two rights.
    rights = "-dac_override,-dac_read_search"
    drop = [] if os.getuid() else ["setpriv", f"--bounding-set={rights}", f"--inh-caps={rights}"]
    return subprocess.run([*drop, *GRAPHREEL, *words], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("words", "mode", "name"),
    [
        ("info", 0o100, ""),
        ("check", 0o100, ""),
        ("diff", 0o100, ""),
        ("export --to dot", 0o000, "run.reel"),
    ],
)
def test_a_folder_that_cannot_be_listed_is_trouble(words, mode, name, tmp_path):
    (folder := tmp_path / "job").mkdir(mode)
    done = as_user(*words.split(), folder / name)
    folder.chmod(0o700)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert (
        done.stderr.startswith("error: ") and f"{folder / name}: Permission denied" in done.stderr
    )


@pytest.mark.parametrize("name", ["", "run.reel"])
def test_record_refuses_a_folder_in_which_it_could_not_find_its_journals(name, tmp_path):
    (folder := tmp_path / "job").mkdir(0o300)
    done = as_user("record", "-o", folder / name, "--", "touch", tmp_path / "ran")
    folder.chmod(0o700)
    assert done.returncode == 2 and not (tmp_path / "ran").exists()
    assert f"cannot list the folder {folder}: Permission denied" in done.stderr
