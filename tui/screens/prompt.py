"""Asks for one line of text."""

from collections.abc import Callable

from textual.app import ComposeResult

from graphreel.tui.screens.dialog import TypingDialog


class Prompt(TypingDialog):
    def __init__(self, title: str, hint: str, answered: Callable[[str], object]) -> None:
        super().__init__(title, hint)
        self._answered = answered

    def compose(self) -> ComposeResult:
        yield self.entry

    def submit(self) -> None:
        self.close(lambda: self._answered(self.entry.value.strip()))
