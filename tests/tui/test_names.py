"""Modules, ops, tensors and NVTX ranges on the screens."""

import re

from graphreel.format.records import Frame
from support.graphs import Program
from support.named_model import named_model, ranged_model
from support.viewing import viewing


async def test_the_graph_folds_by_module():
    async with viewing(named_model(), size=(100, 50)) as user:
        text = await user.press("2")
        assert re.search(r"model\.embed +embedding +gather", text)
        assert re.search(r"model\.layers\.0\.norm +▸ 2 nodes", text)
        assert re.search(r"model\.layers\.11 +▸ 5 nodes", text)
        text = await user.press("G", "k")
        assert "5 nodes, from 56 to 60" in text and re.search(r"58 +mlp\.up +aten::mm", text)
        await user.press("space", "j", "space")
        assert "58 model.layers.11.mlp.up mm gemm" in user.cursor
        await user.press("h", "h")
        assert "model.layers.11 ▸ 5 nodes" in user.cursor
        text = await user.press("m")
        assert "a block of 5 × 12" in text and "▸ 5 nodes" not in text


async def test_the_graph_searches_modules_and_tensors():
    async with viewing(named_model(), size=(100, 50)) as user:
        await user.press("2")
        assert "match 1 of 5" in await user.type("/", "layers.1")
        assert "6 model.layers.1.norm" in user.cursor
        text = await user.type("/", "head.weight")
        assert "match 1 of 1" in text and "61 head" in user.cursor
        for fact in "op +aten::mm", r"writes +bf16\[8, 64\]", r"→ head\.weight bf16\[32, 64\]":
            assert re.search(fact, text)


async def test_ranges_serve_without_a_framework():
    async with viewing(ranged_model()) as user:
        assert re.search("decode/sample +▸ 8 nodes", await user.press("2"))
        assert "match 1 of 8" in await user.type("/", "sample")


async def test_calls_and_memory_name_their_tensors():
    async with viewing(named_model(), size=(120, 40)) as user:
        assert "[model.embed, aten::embedding: bf16[8, 64]]" in await user.press("5")
        await user.press("6")
        await user.type("/", "head")
        assert "head.weight bf16[32, 64]" in user.cursor


async def test_the_function_column_has_the_users_function():
    program = Program()
    program.capture(("first", {"line": 3}), ("second", {"line": 8}))
    frames, stacks = program.definitions.frames, program.definitions.stacks
    dispatch = len(frames)
    frames.append(Frame("DeviceContext.__torch_function__", "_device.py", 1))
    for call, function in zip(program.rows[1:3], ("encode", "decode"), strict=True):
        frames.append(Frame(function, "model.py", 3, own=True))
        stacks.append((dispatch, len(frames) - 1))
        call["stack"] = len(stacks) - 1
    async with viewing(program.build(), size=(120, 30)) as user:
        await user.press("2", "j")
        assert "second decode model.py:3" in user.cursor
