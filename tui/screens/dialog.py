"""What the dialogs have in common."""

from collections.abc import Callable
from typing import ClassVar

from textual.binding import BindingType
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input

from graphreel.text import plain
from graphreel.tui.keys import key

_LONGEST_INPUT = 400


class Dialog(ModalScreen[None], inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [key("escape", "close", "close", "esc")]

    def close(self, then: Callable[[], object] | None = None) -> None:
        """`then` runs at once, unlike a screen's callback, so it comes before the next key."""
        if self.is_active:
            self.app.pop_screen()
            if then:
                then()

    def action_close(self) -> None:
        self.close()


class TypingDialog(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [key("enter", "submit", "take it", "enter")]

    def __init__(self, title: str, hint: str) -> None:
        super().__init__()
        self.entry = Input(placeholder=hint, max_length=_LONGEST_INPUT, select_on_focus=False)
        self.entry.cursor_blink = False
        self.entry.border_title = Content(plain(title))
        self.entry.border_subtitle = Content("enter takes it, esc leaves")
        self._seen = ""

    def edited(self) -> None:
        pass

    def submit(self) -> None:
        raise NotImplementedError

    def type(self, character: str) -> None:
        """The app calls this as it reads a key, so that an Enter behind it finds the text whole."""
        self.entry.insert_text_at_cursor(character)
        self.on_input_changed()

    def on_input_changed(self) -> None:
        if self._seen != self.entry.value:
            self._seen = self.entry.value
            self.edited()

    def action_submit(self) -> None:
        self.submit()
