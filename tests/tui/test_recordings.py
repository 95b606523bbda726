"""What a new user would ask of the sample traces, and a walk of random keys over them."""

import os
import random
import re

import pytest

from graphreel.format.reader import read_trace
from graphreel.tui.widgets.viewport import Viewport
from support.replaying import sample
from support.running import TRACES
from support.viewing import viewing

KEYS = [*"jjjkkgGhlJKHLanN()<>[]zy!123456", *["enter", "tab"] * 4, "space", "escape", "pagedown"]
DIALOGS = {"/": ["a", "0x7f000", "kernel", ""], ":": ["3", "12:00", ""], "@": ["40", "99999"]}
STEPS = int(os.environ.get("WALK_STEPS", 40))


async def test_one_key_leads_from_the_finding_to_the_node_and_the_free():
    async with viewing(sample("stale-pointer")) as user:
        assert "error[stale-pointer]" in user.cursor
        text = await user.press("enter")
        assert "stale-pointer" in user.cursor and "elementwise_kernel" in user.cursor
        assert "batch = filled(5)" in text


async def test_why_the_first_update_was_refused():
    async with viewing(sample("decode-update")) as user:
        assert "1 memset node was removed, at decode_update.cu:130" in await user.press("3")
        await user.press("enter")
        assert "- 0 memset" in user.cursor


async def test_one_layer_of_gpt2():
    async with viewing(sample("gpt2-decode"), size=(200, 60)) as user:
        assert (await user.press("2")).count("▸ 26 nodes") == 11
        text = await user.press("m")
        assert text.count("× 12") == 3
        assert text.count("layer_norm_kernel") == 3 and "transformer.h.0.mlp.act" in text


async def test_a_replay_shows_where_hip_parts():
    async with viewing(sample("update-cases")) as user:
        await user.press("r", "down", "down")
        user.send("enter")
        await user.settle(replay=False)
        assert "x cancel replay" in user.text
        await user.settle()
        assert "replayed on HIP" in user.text and "soft GPU" in user.text
        assert "ATTRIBUTES_CHANGED ≠" in user.cursor
        await user.press("p")
        user.send(*"crash")
        assert "where CUDA refused it with TOPOLOGY_CHANGED" in " ".join(
            (await user.press("down")).replace("│", "").replace("▌", "").split()
        )
        assert "hipGraphExecUpdate (SIGSEGV)" in await user.press("enter")


async def test_details_leave_out_what_repeats_or_tells_nothing():
    async with viewing(sample("gpt2-decode"), size=(200, 60)) as user:
        await user.press("2")
        text = await user.type("/", "nvjet")
        addresses = re.findall(r"\+\d+ (0x\w+) →", text)
        assert "also at +" in text and len(set(addresses)) == len(addresses) > 2
        assert "from gpt2_decode.py:31, freed at :31" in text
        assert len(re.findall(r"stream \d+ +[\d,]+ call", await user.press("5", "f"))) in (2, 3)
    async with viewing(sample("decode-update"), size=(200, 60)) as user:
        text = await user.press("5")
        assert "upload_random(" in text and "mersenne" not in text
        assert not re.search("libcudart_static|_start", text)
    async with viewing(sample("jax_mlp"), size=(200, 60)) as user:
        assert (await user.press("2")).count("ExecuteReplicated") == 1


async def test_the_most_launched_graph_is_on_a_small_first_screen():
    async with viewing(sample("llama_compile")) as user:
        assert re.findall(r"│ graph (\d+) ", user.text) == ["2", "1"]


async def test_a_cancelled_replay_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    async with viewing(sample("update-cases")) as user:
        await user.press("4")
        user.send("enter")
        await user.wait_for("x cancels")
        assert "There is no second trace yet" in await user.press("x")
        assert not user.app.state.pair and not list(tmp_path.iterdir())


async def walk(user, seed, steps=STEPS):
    chance = random.Random(seed)
    for _ in range(steps):
        if chance.random() < 0.08:
            opener = chance.choice([*DIALOGS, "p", "f"])
            await user.press(opener)
            if user.app.screen is not user.app.main_screen:
                user.send(*chance.choice(DIALOGS.get(opener, ["", "1"])), "enter")
                await user.settle()
                await user.press("escape")
        # Enter would start a replay there.
        keys = chance.choices(KEYS, k=chance.randint(1, 4))
        if not user.app.state.pair:
            keys = [key for key in keys if key != "4"]
        user.send(*keys)
        await user.settle()
    assert user.app.is_running


@pytest.mark.parametrize("path", sorted(TRACES.glob("*.reel")), ids=lambda path: path.stem)
async def test_random_keys_raise_nothing(path):
    size = random.Random(path.stem).choice([(80, 24), (150, 40)])
    async with viewing(read_trace(path), size=size) as user:
        await walk(user, path.stem)


async def test_random_keys_on_two_traces_raise_nothing():
    async with viewing(sample("update-effects"), sample("update-cases"), (150, 40)) as user:
        await walk(user, 1)


async def test_a_view_is_whole_at_its_first_paint_and_after_a_resize(monkeypatch):
    async with viewing(sample("decode-update"), size=(200, 60)) as user:
        pane, painted, paint = user.app.main_screen.views[5].main, [], Viewport.render_lines

        def watched(self, crop):
            strips = paint(self, crop)
            painted.extend([len(self._shown)] * (self is pane))
            return strips

        monkeypatch.setattr(Viewport, "render_lines", watched)
        await user.press("6")
        assert painted[0] == pane.size.height > 50
        await user.pilot.resize_terminal(80, 24)
        await user.settle()
        resized = user.text
    async with viewing(sample("decode-update")) as user:
        assert await user.press("6") == resized
