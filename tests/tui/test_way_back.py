"""Two runs that were recorded with --values."""

import re

from support.replaying import sample
from support.viewing import viewing


def pair(case):
    return sample(f"{case}-eager"), sample(f"{case}-graph")


async def test_it_opens_on_the_first_difference_with_both_sides():
    async with viewing(*pair("cuda_cases-counter_not_rezeroed"), size=(160, 40)) as user:
        assert re.search("the eager run .*│ the graph run", user.text)
        assert user.cursor.startswith("first difference") and "launch 2" in user.cursor
        assert "error[graph-differs]" in user.text
        await user.press("g")
        assert user.cursor.startswith("noticed") and user.cursor.endswith("24 │ 8")
        await user.press("G", "enter")
        assert "graph-differs" in user.cursor
        await user.press("1")
        assert "error[graph-differs]" in user.cursor


async def test_runs_that_agree_say_how_much_was_compared():
    async with viewing(*pair("cuda_cases-healthy_counter_not_rezeroed")) as user:
        assert "the runs agree" in user.text and "% of the eager run" in user.text


async def test_unrelated_programs_get_the_message_of_compare():
    other = sample("jax_step-faulty-graph")
    async with viewing(sample("cuda_cases-host_shape_freed-eager"), other) as user:
        assert user.app.state.comparison_error[0][:40] in user.text
