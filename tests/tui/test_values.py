"""Values after each node, from traces that `bisect -o` made on a GPU."""

import re

from support.replaying import sample
from support.viewing import viewing


async def test_the_first_wrong_node_and_its_elements():
    async with viewing(sample("pipeline"), sample("pipeline_weight"), (100, 40)) as user:
        assert "node 2 (weigh)" in user.text and "4,107" in await user.press("v")
        text = await user.press("escape", "enter")
        assert "2 weigh first wrong values" in user.cursor
        assert "≠ 5 subtract" in text and "≠ 1" not in text
        assert re.search("values +agree", await user.press("k"))
        assert re.search(r"Output: .*\n.*min \S+ +max \S+ +0 NaNs", await user.press("v"))
        text = await user.press("escape", "G", "v")
        assert "node 5 (subtract) in launch" in text and "values differ, as f32" in text
        assert "Not as f16" in await user.press("d", "d")


async def test_a_race_is_a_missing_edge():
    async with viewing(sample("pipeline_race")) as user:
        assert "error[race]" in user.cursor
        text = await user.press("enter")
        assert "◂╌" in user.cursor and "5 subtract missing edge from 4" in user.cursor
        assert "races with 5" in text
        assert "this order" in await user.press("v")


async def test_one_trace_shows_its_nans():
    async with viewing(sample("values/pool_garbage_in_padding"), size=(120, 50)) as user:
        text = await user.press("2", "G")
        assert re.search(r"output .*\n.*min \S+ +max \S+ +[1-9][\d,]* NaN", text)
        assert re.search(r"\[[\d, ]*\] +.*NaN", await user.press("v"))
