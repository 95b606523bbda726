"""Traces that lack things or hold hostile text, and replays that fail."""

import pytest
from msgspec.structs import replace

from graphreel.errors import GraphreelError
from graphreel.format.calls import IN_FLIGHT
from graphreel.format.records import Device, Ending
from support.graphs import Program
from support.showcase import showcase
from support.viewing import viewing

HOSTILE = "[red]x[/b]\x1b[2J\x07\u202e"
SHOWN = r"[red]x[/b]\x1b[2J\x07\u202e"


async def test_an_empty_trace_says_so_on_each_screen():
    async with viewing(Program().build()) as user:
        said = (
            "no graphs",
            "no graphs",
            "no executable graphs",
            "no second",
            "no calls",
            "no allocations",
        )
        for key, words in zip("123456", said, strict=True):
            assert words in await user.press(key)
            user.send(*"jGnNJa<>()", "space", "tab", "enter", "escape")
            await user.settle()


async def test_a_graph_with_no_nodes():
    program = Program()
    program.launch(program.instantiate(program.graph()))
    async with viewing(program.build()) as user:
        assert "This graph has no nodes" in await user.press("2")


async def test_an_incomplete_trace():
    program = Program()
    program.launch(program.instantiate(program.graph("kernel")), result=IN_FLIGHT)
    program.header.ending = Ending("signal", 9)
    async with viewing(program.build(), size=(100, 40)) as user:
        assert "incomplete" in user.text.splitlines()[0]
        assert "The trace is incomplete" in user.text and "SIGKILL" in user.text
        assert "IN_FLIGHT" in await user.press("5")


async def test_markup_and_escape_codes_stay_text(tmp_path):
    trace = showcase()
    header, definitions = trace.header, trace.definitions
    trace.path, header.command, header.devices = tmp_path / HOSTILE, [HOSTILE], [Device(HOSTILE)]
    definitions.kernels[1:] = [
        replace(each, name=HOSTILE[10:], demangled=HOSTILE[10:]) for each in definitions.kernels[1:]
    ]
    definitions.frames[:] = [
        replace(each, file=HOSTILE.replace("/", ""), text=HOSTILE) for each in definitions.frames
    ]
    async with viewing(trace, trace, size=(200, 60)) as user:
        for keys in ["4"], ["1"], ["enter"], ["3"], ["5"], ["6"], ["2", "p"]:
            text = await user.press(*keys)
            assert SHOWN in text and text.replace("\n", "").isprintable()
        await user.press("escape", "y")
        assert SHOWN in user.app.clipboard and "\x1b" not in user.app.clipboard
        assert "[/b]" in await user.type("/", "[/b]x")


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (GraphreelError("no driver", "Install one."), "Install one."),
        (MemoryError(), "too little memory"),
        (KeyError("odd"), "the replay failed"),
    ],
)
async def test_a_failed_replay_leaves_the_ui_running(monkeypatch, error, said):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("graphreel.replay.replaying.replay_trace", fail)
    async with viewing(showcase()) as user:
        text = await user.press("r", "enter")
        assert said in text
        assert "stale-pointer" in await user.press("1")
