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

# The traces, the terminal's size, and the keys to press.
PICTURES = {
    "overview": ("stale-pointer", (100, 28), ""),
    "graph": ("llama_7b_timed", (160, 44), "2 j j j j j j j j j j j j j space j j"),
    "profile": ("llama_7b_slow", (150, 44), "7 j"),
    "compare": ("decoder-eager decoder-graph", (160, 36), ""),
    "updates": ("decode-update", (160, 36), "3 n enter"),
    "divergence": ("update-cases", (160, 36), "r down down enter p down down enter"),
}
FONTS = "ui-monospace, 'DejaVu Sans Mono', Menlo, Consolas"


async def picture(names, size, keys):
    files = " ".join(f"{name}.reel" for name in names.split())
    async with viewing(*map(sample, names.split()), size=size) as user:
        text = await user.press(*keys.split())
        assert not re.search(r"(?<![\w.])/\w+/", text), f"a path would be in the picture:\n{text}"
        svg = user.app.export_screenshot(title=f"graphreel view {files}", simplify=True)
    # Textual's picture would fetch a font from the web.
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL).replace("Fira Code", FONTS)
    svg = svg.replace("<text ", '<text xml:space="preserve" ')
    return re.sub(r"\s*\n\s*", "\n", re.sub(r"terminal-\d+", "t", svg))


if __name__ == "__main__":
    os.environ.pop("NO_COLOR", None)
    for title, recipe in PICTURES.items():
        (FOLDER / f"{title}.svg").write_text(asyncio.run(picture(*recipe)), "utf-8")
