"""The profile screen, times in the graph, and totals in the memory view."""

import re

from support.replaying import sample
from support.timed import timed_model
from support.viewing import viewing


async def test_a_row_leads_to_its_slowest_node():
    async with viewing(timed_model(slow_layer=7), size=(160, 50)) as user:
        text = await user.press("7")
        assert "700 µs 83% 12 model.layers.*.mlp.up" in user.cursor
        assert re.search(r"█{12} +150 µs +model\.layers\.7\.mlp\.up", text)
        text = await user.press("enter")
        assert re.search("38 150 µs █+ model.layers.7.mlp.up mm gemm", user.cursor)
        assert (
            re.search(r"58 µs .*model\.layers\.8 +▸ 5 nodes", text) and "848 µs on the GPU" in text
        )
        await user.press("escape")
        assert "model.layers.*.mlp.up" in user.cursor


async def test_two_timed_traces_lead_with_the_change():
    async with viewing(timed_model(), timed_model(slow_layer=7)) as user:
        assert "Slower: model.layers.7.mlp.up" in await user.press("7")
        await user.press("enter")
        assert "layers.7.mlp.up" in user.cursor


async def test_tables_open_and_memory_has_totals():
    async with viewing(sample("private_pools"), size=(100, 50)) as user:
        assert "4 graph pools hold 396 MiB" in await user.press("7")
        await user.press(*"jjjj")
        assert "▸ 6 more" in user.text and "▸ 6 more" not in await user.press("space")
        await user.press("n", "N")
        assert "one shared pool would save" in user.cursor
        await user.press("6")
        text = await user.type("/", "private_pools.py:18")
        assert re.search(r"[\d.]+ MiB at the peak", text)
