"""What the views have in common."""

from collections.abc import Callable
from typing import ClassVar, Generic, TypeVar

from textual.containers import Container

from graphreel.errors import GraphreelError
from graphreel.tui.app_access import viewer_of
from graphreel.tui.links import Link
from graphreel.tui.rows.document import Item
from graphreel.tui.state import ViewState
from graphreel.tui.widgets.details import Details
from graphreel.tui.widgets.pane import Pane

P = TypeVar("P", bound=Link)
T = TypeVar("T")


class BaseView(Container, Generic[P], inherit_bindings=False):
    """A list, and the details of its cursor. It is filled when it is first shown."""

    NAME: ClassVar[str]
    start: P
    """Where it opens."""
    main: Pane

    def __init__(self) -> None:
        super().__init__()
        self.details = Details()
        self._state: ViewState | None = None
        self._pending: P | None = self.start

    @property
    def state(self) -> ViewState:
        assert self._state
        return self._state

    @property
    def link(self) -> P:
        return self._pending or self.current_link()

    @property
    def first_pane(self) -> Pane:
        return self.main

    def current_link(self) -> P:
        raise NotImplementedError

    def fill(self, link: P, before: ViewState | None) -> None:
        """Shows what a link leads to. `before` is the state that was last shown."""
        raise NotImplementedError

    def enter(self, state: ViewState, link: P | None = None) -> None:
        if link is None and state is self._state:
            return
        before = None if self._pending else self._state
        self._pending, self._state = link or self.link, state
        self.fill(self._pending, before)
        if not viewer_of(self).background.is_busy(self):
            self._pending = None

    def load(self, work: Callable[[], T], then: Callable[[T], None], keep: bool = False) -> None:
        """`then` puts the result of `work` on show. With `keep`, what is there stays till then."""

        def arrived(result: T) -> None:
            self._pending = None
            then(result)
            viewer_of(self).main_screen.update_bars()

        def failed(error: GraphreelError) -> None:
            self._pending = None
            self.show_text(Item((error.message, "error")), *error.advice.splitlines())

        background = viewer_of(self).background
        background.run(self, work, arrived, failed)
        if background.is_busy(self) and not keep:
            self.show_text("Working…")

    def show_text(self, *items: Item | str) -> None:
        self.main.show_text(*items)
        self.details.clear()

    def copied_text(self) -> str:
        return self.details.as_text()
