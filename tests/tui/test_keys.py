"""Every key, and the mouse."""

import pytest
from textual import events
from textual.keys import _character_to_key

from graphreel.tui.screens.main_screen import MainScreen
from graphreel.tui.widgets.pane import Pane
from support.graphs import Program
from support.showcase import showcase
from support.viewing import viewing

# Keys, then what the cursor must be on. After `>` is what the screen must show, after `<` must not.
SCRIPTS = {
    "moving": """
        5 | 1 0 program.cu:10 cuMemAlloc
        j down | 3 0 cuStreamBeginCapture
        k | 2 0 program.cu:10
        a pagedown | 11 0 program.cu:21
        ctrl+d | 15 0 program.cu:22
        ctrl+u pageup | 2 0 program.cu:10
        G | cuGraphLaunch executable 2
        g | 1 0 program.cu:10
    """,
    "evidence and history": """
        | stale-pointer
        enter | 0 embed stale-pointer
        | > cudaFree(batch);
        tab | freed program.cu:40
        enter | cuMemFree
        enter | 0x7f0000000000 8 KiB
        | > nodes point into it
        escape | cuMemFree
        [ [ | error[stale-pointer]
        ] ] | cuMemFree
        shift+tab escape | cuMemFree
        z | < ─ call
        escape | > ─ call
    """,
    "folding a graph": """
        2 n | 0 embed
        j j j j j | × 6 the 4 nodes above
        space | 5 norm 2 of 6
        h | × 6 the 4 nodes above
        l G | 24 project
        a | × 6
        a g j | 1 norm 1 of 6
        a : 1 4 enter | 14 attend
        / m e r g e enter | 15 merge
        n | 19 merge
        N N | 11 merge
        : 9 9 enter | > graph 6 has no node 99
        enter | cuLaunchKernel merge
    """,
    "edges": """
        2 ) | 0 memset
        K | > this node waits for nothing
        J | 1 left
        L | 2 right
        H J J | 4 empty
        K | 2 right
        L | 3 memcpy
        ) j | 1 child ▾ 2 nodes
        j j J | 1 memset
        h | 1 child ▸ 2 nodes
        | < inner
        enter G | 0 body
        | > if true: graph 11
        ( | > ─ graph 7 ─
    """,
    "time": """
        2 ) < | 3 memcpy
        < | 2 right
        | < memcpy
        > | 3 memcpy
        @ 1 enter | > no nodes at this call
        @ enter | > 5 nodes, 5 edges
        p e x e c space 1 enter | > executable 1 (graph 5)
        < < | > executable 1 (graph 3) after call
        > > > | > executable 1 has no later change
    """,
    "updates": """
        3 | refused: TOPOLOGY_CHANGED
        | > 6 merge nodes were added
        | > HIP 7.2
        k | 4 accepted
        | > argument 2 (step) changed
        l j | accepted graph 3
        space | 4 accepted
        n | refused
        N enter | + 3 merge added
        | > old: executable 1
        enter | > ─ graph 6
        escape escape | refused
    """,
    "calls": """
        5 / m e m f r e e enter | cuMemFree
        / enter G n | cuMemAlloc
        N | cuGraphLaunch
        ! | GRAPH_EXEC_UPDATE_FAILURE
        | > Calls: failed
        ! f t h r e a d space 1 enter | cuStreamSynchronize
        | > 1 of
        f down down down down enter | > Calls: thread 1, stream 1
        f enter f g r a p h space 7 enter | < cuMemAlloc
        : 1 5 enter | 15 0 program.cu:22
        | < Calls: graph
        h | the 3 calls above
        enter | cuLaunchKernel
        / z z z enter | > no call matches 'zzz'
        : 9 9 9 9 enter | > the last call is
        f escape | < Filter the calls
    """,
    "memory": """
        6 | ✗ 0x7f0000000000
        j | never
        n N | program.cu:40
        f n e v e r enter | 0x7f0000100000
        | > 1 of 2 allocations
        f a l l enter / 0 x 7 f 0 0 0 0 0 0 0 0 1 0 enter | 0x7f0000000000
        | > 1 of 2 allocations
        enter | cuMemAlloc
    """,
    "dialogs": """
        ? | > In every list
        q | < In every list
        4 | > There is no second trace yet
        r | > Replay on
        pagedown pageup down up escape | < Replay on
        ctrl+p | > Search for commands
        m e m o r y | > key: 6
        enter | > 2 allocations
    """,
}
TESTED_APART = "y t x o F v q".split()


def steps(script):
    for step in script.strip().splitlines():
        keys, _, expected = step.partition("|")
        yield keys.split(), expected.strip()


@pytest.mark.parametrize("name", SCRIPTS)
async def test_keys(name):
    async with viewing(showcase()) as user:
        for keys, expected in steps(SCRIPTS[name]):
            await user.press(*keys)
            if name == "dialogs" and expected[0] == ">":  # the palette searches on a timer
                await user.wait_for(expected[2:])
            why = f"after {keys}, expected {expected}:\n{user.text}"
            if expected[0] in "<>":
                assert (expected[2:] in user.text) == (expected[0] == ">"), why
            else:
                assert expected in user.cursor, why


def test_no_key_is_left_untested():
    def family(kind):
        return [kind, *(each for child in kind.__subclasses__() for each in family(child))]

    pressed = {key for script in SCRIPTS.values() for keys, _ in steps(script) for key in keys}
    pressed = {
        _character_to_key(key) if len(key) == 1 else key for key in [*pressed, *"12", *TESTED_APART]
    }
    for kind in [MainScreen, *family(Pane), *map(type, MainScreen().views)]:
        for binding in vars(kind).get("BINDINGS", ()):
            assert pressed & set(binding.key.split(",")), binding


async def test_keys_that_arrive_together_each_take_effect():
    async with viewing(showcase()) as user:
        user.send(*"5/memfree", "enter")
        await user.settle()
        assert "cuMemFree" in user.cursor


async def test_divergence_keys():
    async with viewing(showcase(), showcase("hip", is_refused=False)) as user:
        assert "recorded on CUDA 13.0" in user.text and "recorded on HIP 6.3" in user.text
        diverging = user.cursor
        assert "TOPOLOGY_CHANGED ≠" in diverging
        for keys in ["g", "n"], ["G", "N"], ["g", "p", "enter"]:
            await user.press(*keys)
            assert user.cursor == diverging
        assert "old: executable 1" in await user.press("enter")


async def test_a_finding_is_copied_as_check_prints_it():
    async with viewing(showcase()) as user:
        await user.press("y")
        first, freed, *_ = user.app.clipboard.splitlines()
        assert first == "error[stale-pointer]: graph 6 uses memory that was freed"
        assert freed.split()[:2] == ["freed", "program.cu:40"]


def colours(user):
    strips = user.app.screen._compositor.render_strips()
    return [part.style for strip in strips for part in strip if part.style]


async def test_the_theme_reaches_every_cell():
    async with viewing(showcase()) as user:
        for is_light in True, False:
            await user.press("t")
            backgrounds = {
                sum(style.bgcolor.triplet) > 384 for style in colours(user) if not style.bold
            }
            assert backgrounds == {is_light}


async def test_without_colour_the_cursor_still_shows(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with viewing(showcase()) as user:
        styles = colours(user)
        assert all(
            not each or each.is_default for style in styles for each in (style.color, style.bgcolor)
        )
        assert any(style.reverse for style in styles) and "▌" in user.text


def where(user, text):
    return next(
        (line.index(text), y) for y, line in enumerate(user.text.splitlines()) if text in line
    )


async def test_the_mouse():
    async with viewing(showcase()) as user:

        async def click(text, times=1):
            await user.pilot.click(offset=where(user, text), times=times)
            await user.settle()

        await click("program.cu:40")
        assert "cuMemFree" in user.cursor
        await click("2 Graph")
        await click("attend")
        assert "node 2 (attend)" in user.text
        await click("× 6  the", times=2)
        assert "2 of 6" in user.cursor
        await click("5 Calls")
        await user.press("a", "g")
        pane = user.app.focused
        await user.pilot._post_mouse_events([events.MouseScrollDown], offset=(9, 4))
        assert pane.top == 3
        await user.pilot.click(offset=(78, 2 + pane.page))
        assert pane.top == pane.rows.height - pane.page
        await click("? help")
        assert "In Calls" in user.text


async def test_resizing_keeps_the_cursor_in_sight():
    async with viewing(showcase(), size=(200, 60)) as user:
        await user.press("5", "a", "pagedown")
        here = user.cursor.split()[0]
        for size in (80, 24), (20, 6), (1, 1), (150, 30):
            await user.pilot.resize_terminal(*size)
            await user.settle()
            assert size[1] < 24 or f"▌{here}" in user.text.replace(" ", "")


async def test_marks_on_nodes_and_edges():
    program = Program()
    graph = program.graph("first", "second 0")
    first, second = program.nodes[graph]
    program.add(graph, "third", [second], edge_data=[1 << 16 | 1])
    executable = program.instantiate(graph)
    program.call("enable_node", executable=executable, node=first, enabled=0)
    async with viewing(program.build()) as user:
        await user.press("2")
        text = await user.type("p", "executable")
        assert "first  disabled" in text and "⇢ programmatic from 1" in text
