"""Each screen at both sizes. After a wanted change: SNAPSHOTS=write pytest tests/tui -k snapshot"""

import os
from pathlib import Path

import pytest

from support.showcase import showcase
from support.viewing import viewing

FOLDER = Path(__file__).parent / "snapshots"
SCREENS = {
    "divergence": [],
    "overview": ["1"],
    "graph": ["enter"],
    "graph-branches": ["p", *"graph 7", "enter"],
    "graph-inner": [")"],
    "updates": ["3"],
    "updates-compared": ["enter"],
    "calls": ["5", "G", "k"],
    "filter": ["f"],
    "memory": ["escape", "6"],
    "profile": ["7"],
    "help": ["?"],
}


@pytest.mark.parametrize("size", [(80, 24), (200, 60)], ids=str)
async def test_snapshots(size):
    seen = {}
    async with viewing(showcase(), showcase("hip", is_refused=False), size) as user:
        for name, keys in SCREENS.items():
            await user.press(*keys)
            seen[FOLDER / f"{name}-{size[0]}x{size[1]}.txt"] = user.text
    for path, text in seen.items():
        if os.environ.get("SNAPSHOTS") == "write":
            path.write_text(text, "utf-8")
        assert text == path.read_text("utf-8"), f"{path.name} differs; see this file's docstring"
