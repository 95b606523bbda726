"""Remakes the screenshots from the sample traces: python docs/pictures/remake.py

The picture of a divergence replays on the soft GPU, which `graphreel setup` installs.
"""

import asyncio
import os
import re
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
sys.path.insert(0, str(FOLDER.parents[1] / "tests"))

from support.replaying import sample  # noqa: E402
from support.viewing import viewing  # noqa: E402

# The trace, the terminal's size, and the keys to press.
PICTURES = {
    "overview": ("stale-pointer", (100, 28), ""),
    "graph": ("gpt2-decode", (160, 44), "2 n j j j j j"),
    "updates": ("decode-update", (160, 36), "3 n enter"),
    "divergence": ("update-cases", (160, 36), "r down down enter p down down enter"),
}
FONTS = "ui-monospace, 'DejaVu Sans Mono', Menlo, Consolas"


async def picture(name, size, keys):
    async with viewing(sample(name), size=size) as user:
        text = await user.press(*keys.split())
        assert not re.search(r"(?<![\w.])/\w+/", text), f"a path would be in the picture:\n{text}"
        svg = user.app.export_screenshot(title=f"graphreel view traces/{name}.reel", simplify=True)
    # Textual's picture would fetch a font from the web.
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL).replace("Fira Code", FONTS)
    svg = svg.replace("<text ", '<text xml:space="preserve" ')
    return re.sub(r"\s*\n\s*", "\n", re.sub(r"terminal-\d+", "t", svg))


if __name__ == "__main__":
    os.environ.pop("NO_COLOR", None)
    for title, recipe in PICTURES.items():
        (FOLDER / f"{title}.svg").write_text(asyncio.run(picture(*recipe)), "utf-8")
