"""Records server.c with --keep, and watches what that takes of disk and memory."""

import os
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from support.fake import PROGRAMS, line_with
from support.running import GRAPHREEL, graphreel_json

SERVER = PROGRAMS / "server.c"


@dataclass
class Flown:
    """The lists hold bytes, every few hundredths of a second while the program ran."""

    calls: int = 0
    messages: str = ""
    disk: list[int] = field(default_factory=list)
    program: list[int] = field(default_factory=list)
    record: list[int] = field(default_factory=list)


def disk_used(folder):
    """A file that goes while the others are counted does not count beside its successor."""
    sizes = {}
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            sizes[path] = path.stat().st_blocks * 512
    return sum(size for path, size in sizes.items() if path.exists())


def _resident(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def start(folder, keep, *command, output="run.reel"):
    options = "--keep", keep, "-o", folder / output
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    words = [*GRAPHREEL, "record", *map(str, (*options, "--", *command))]
    return subprocess.Popen(words, text=True, **pipes)


def fly(folder, keep, *command):
    flown = Flown()
    with start(folder, keep, *command) as recorder:
        while recorder.poll() is None:
            time.sleep(0.03)
            with suppress(OSError, ValueError):
                (journal,) = folder.glob("*.journal")
                pid = journal.stem.rpartition(".")[2].partition("-")[0]
                disk, record, program = disk_used(folder), *map(_resident, (recorder.pid, pid))
                if program:
                    flown.disk.append(disk)
                    flown.record.append(record)
                    flown.program.append(program)
        printed, flown.messages = recorder.communicate()
    assert recorder.returncode == 0, flown.messages
    flown.calls = int(printed)
    return flown


def check_stale_pointer(path, calls):
    """The one finding is the fault that server.c plants, with its lines and its calls' numbers."""
    (found,) = graphreel_json("check", path)["findings"]
    evidence = {each["role"]: (each["source"]["line"], each["call"]) for each in found["evidence"]}
    assert found["code"] == "stale-pointer"
    for role, number in ("allocated", 5), ("freed", calls - 1), ("launched", calls):
        assert evidence[role] == (line_with(SERVER, role), number)
