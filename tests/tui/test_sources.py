"""Folders of ranks, and programs that still run."""

import asyncio
import subprocess
from pathlib import Path

from graphreel.analysis.jobs.folder import read_job
from graphreel.format.reader import read_trace
from graphreel.format.writer import write_trace
from graphreel.tui.live_trace import trace_or_journal
from support.fake import build_driver, build_program
from support.graphs import Program
from support.running import GRAPHREEL
from support.showcase import showcase
from support.viewing import viewing


async def test_a_folder_offers_its_ranks(tmp_path):
    for rank, trace in (0, Program().build()), (2, showcase()):
        trace.header.environment = {"RANK": str(rank), "WORLD_SIZE": "3"}
        write_trace(trace, tmp_path / f"{rank}.reel")
    job = read_job(tmp_path)
    async with viewing(read_trace(job.members[0].path), job=job) as user:
        assert "1 refused" in user.text and "there is no trace of rank 1" in user.text
        text = await user.press("down", "enter")
        assert "rank 2" in text and "stale-pointer" in text
        await user.press("5", "G", "o", "up", "enter")
        assert "This trace has no calls" in await user.press("5")


async def test_a_running_program_is_followed_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr("graphreel.tui.live_trace.SHORTEST_PAUSE", 0.05)
    program = build_program(Path(__file__).with_name("stepping.c"), build_driver(tmp_path))
    command = [*GRAPHREEL, "record", "-o", tmp_path / "run.reel", "--", program]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as record:

        def launch():
            record.stdin.write(b"\n")
            assert record.stdout.readline() == b"launched\n"

        launch()
        async with viewing(trace_or_journal(tmp_path / "run.reel")) as user:
            assert "● live" in await user.press("5", "G")
            count = len(user.app.state.run.calls)
            launch()
            await user.wait_for(f" {count + 1} calls")
            assert user.cursor.startswith(f"{count + 1} ")

            assert "paused" in await user.press("F")
            launch()
            await asyncio.sleep(0.5)
            assert f" {count + 1} calls" in user.text
            await user.press("F")
            record.stdin.close()
            await user.wait_for("the recording has ended")
            await user.wait_for("stepping.c:13")
            assert f" {count + 2} calls" in user.text and "live" not in user.text
