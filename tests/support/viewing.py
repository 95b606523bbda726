"""Drives the terminal UI without a terminal."""

import asyncio
from contextlib import asynccontextmanager

from textual import events
from textual.keys import _character_to_key, key_to_character

from graphreel.tui.app import Viewer
from graphreel.tui.lines import text_of


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    async def settle(self, replay=True):
        """Waits until nothing is left to do or to draw."""
        calm = 0
        while calm < 2 and self.app.is_running:
            await self.pilot.pause(0)
            calm += 1
            while self.app.is_running and self.app.background.purposes - {
                None if replay else "comparison"
            }:
                calm = 0
                await asyncio.sleep(0.003)

    def send(self, *keys):
        """As keys come from a terminal, with no pause between them."""
        for key in keys:
            name = _character_to_key(key) if len(key) == 1 else key
            self.app.post_message(events.Key(name, key if len(key) == 1 else key_to_character(key)))

    async def press(self, *keys):
        for key in keys:
            self.send(key)
            await self.settle()
        return self.text

    async def wait_for(self, text):
        async with asyncio.timeout(30):
            while text not in self.text:
                await asyncio.sleep(0.02)

    async def type(self, opener, text):
        await self.press(opener)
        self.send(*text)
        return await self.press("enter")

    @property
    def cursor(self):
        """The lines under the cursor of the pane that has the keys."""
        pane = self.app.focused
        return " ".join(" ".join(text_of(pane.rows.line(y)).split()) for y in pane.cursor_lines)

    @property
    def text(self):
        strips = self.app.screen._compositor.render_strips()
        return "".join(f"{strip.text.rstrip()}\n" for strip in strips)


@asynccontextmanager
async def viewing(trace, other=None, size=(80, 24), **options):
    async with Viewer(trace, other, **options).run_test(size=size) as pilot:
        user = User(pilot)
        await user.settle()
        yield user
