"""The screen around the views: their tabs, the keys, and the way back."""

from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widget import Widget

from graphreel.text import counted
from graphreel.tui.app_access import viewer_of
from graphreel.tui.keys import key
from graphreel.tui.lines import STYLE_NAMES, Span, clipped, line, width_of
from graphreel.tui.links import Link, ReplayOn, ShowElements
from graphreel.tui.screens.calls import CallsView
from graphreel.tui.screens.divergence import DivergenceView
from graphreel.tui.screens.graph import GraphView
from graphreel.tui.screens.help import Help
from graphreel.tui.screens.memory import MemoryView
from graphreel.tui.screens.overview import OverviewView
from graphreel.tui.screens.profile import ProfileView
from graphreel.tui.screens.updates import UpdatesView
from graphreel.tui.screens.view import BaseView
from graphreel.tui.widgets.bar import Bar, Button
from graphreel.tui.widgets.pane import Pane

_VIEWS: tuple[type[BaseView[Any]], ...] = (
    OverviewView,
    GraphView,
    UpdatesView,
    DivergenceView,
    CallsView,
    MemoryView,
    ProfileView,
)
_WIDE = 140
_ROOM_FOR_PADDED_TABS = 100
_ALWAYS = "help", "app.quit"
_SHOWN_AS = {"edges": "J K", "time": "< >"}


class MainScreen(Screen[None], inherit_bindings=False):
    COMPONENT_CLASSES: ClassVar[set[str]] = {f"text--{style}" for style in STYLE_NAMES}
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (_WIDE, "wide")]  # noqa: RUF012
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            key(str(n), f"view({n - 1})", f"go to {view.NAME}", str(n))
            for n, view in enumerate(_VIEWS, 1)
        ),
        key("x", "app.cancel_replay", "cancel the replay", "x", "cancel replay"),
        key(
            "escape,backspace,left_square_bracket,alt+left",
            "back",
            "back to where you were",
            "esc [",
            "back",
        ),
        key("right_square_bracket,alt+right", "forward", "forward again", "]"),
        key("tab", "pane(1)", "the next pane; in the details, enter follows a link", "tab", "pane"),
        key("shift+tab", "pane(-1)", "the previous pane", "⇧tab"),
        key("z", "zoom", "give this pane the whole screen, or not", "z", "zoom"),
        key("o", "app.pick_rank", "open another rank of the job", "o", "ranks"),
        key(
            "r",
            "app.pick_backend",
            "replay the trace, and compare it with its replay",
            "r",
            "replay",
        ),
        key("y", "copy", "copy the finding or the details as text", "y", "copy"),
        key("F", "app.toggle_following", "follow a running program, or pause", "F", "follow"),
        key("t", "app.switch_theme", "switch between light and dark", "t", "theme"),
        key("ctrl+p", "app.command_palette", "the command palette", "^p", "commands"),
        key("question_mark,f1", "help", "the keys and the signs", "?", "help"),
        key("q", "app.quit", "quit", "q", "quit"),
    ]

    def __init__(self, has_reference: bool = False) -> None:
        super().__init__()
        self.views = [view() for view in _VIEWS]
        if has_reference:
            from graphreel.tui.screens.way_back import WayBackView

            self.views[_VIEWS.index(DivergenceView)] = WayBackView()
        self.view = self.views[0]
        self.subject = ""
        """The name of the trace."""
        self.message: Span | None = None
        """Takes the place of the keys, until the next key."""
        self._bars = Bar(self._tabs), Bar(self._keys)
        self._back_links: list[Link] = []
        self._forward_links: list[Link] = []

    def compose(self) -> ComposeResult:
        yield self._bars[0]
        for view in self.views:
            view.display = view is self.view
            yield view
        yield self._bars[1]

    async def clear(self) -> None:
        """Forgets all about the trace."""
        self._zoom(None)
        old, self.views = self.views, [view() for view in _VIEWS]
        for view in self.views:
            view.display = False
        await self.mount_all(self.views, before=self._bars[1])
        await self.remove_children(old)

    def begin(self, subject: str, link: Link | None = None) -> None:
        """Starts afresh, on another trace."""
        self.subject, self._back_links, self._forward_links = subject, [], []
        self._show(self._view_of(link) if link else self.views[0], link)

    def update_bars(self) -> None:
        for bar in self._bars:
            bar.refresh()

    def _tabs(self, width: int) -> tuple[list[Button], list[Button]]:
        pad = " " if width >= _ROOM_FOR_PADDED_TABS else ""
        tabs = [
            Button(
                line((f"{pad}{n} {view.NAME}{pad}", "tab"), "" if pad else " ")
                if view is self.view
                else line((f"{pad}{n} ", "dim"), f"{view.NAME} "),
                str(n),
            )
            for n, view in enumerate(self.views, 1)
        ]
        room = width - sum(width_of(each.text) for each in tabs) - 1
        status, style = viewer_of(self).status
        texts = (
            [(status, style), (f"  {self.subject}", "dim")] if status else [(self.subject, "dim")]
        )
        if width_of(texts) > room:
            texts = clipped((status.rpartition(" on ")[2], style), room) if status else []
        return tabs, [Button(line(texts, " "))]

    def _keys(self, width: int) -> tuple[list[Button], list[Button]]:
        left, right = list[Button](), list[Button]()
        shown = {
            each.binding.action: each.binding
            for each in reversed(self.active_bindings.values())
            if each.binding.show
        }
        first = ("app.cancel_replay", "choose", "back", "values")
        order = [*first, *reversed(shown)]
        for binding in sorted(shown.values(), key=lambda each: order.index(each.action)):
            keys = _SHOWN_AS.get(binding.description) or (binding.key_display or "").split()[0]
            text = line((f" {keys}", "heading"), f" {binding.description} ")
            (right if binding.action in _ALWAYS else left).append(Button(text, binding.key))
        if self.message:
            return [Button(clipped(line(" ", self.message), width))], []
        return left, right

    def on_descendant_focus(self) -> None:
        self.update_bars()

    def _view_of(self, link: Link) -> BaseView[Any]:
        return next(view for view in self.views if type(view.start) is type(link))

    def _show(self, view: BaseView[Any], link: Link | None) -> None:
        self._zoom(None)
        self.view.display, view.display, self.view = False, True, view
        view.enter(viewer_of(self).state, link)
        self.set_focus(view.first_pane, scroll_visible=False)
        self.update_bars()

    def _remember(self) -> None:
        self._back_links.append(self.view.link)
        self._forward_links.clear()

    def go(self, link: Link | None) -> None:
        if isinstance(link, ReplayOn):
            viewer_of(self).replay(link)
        elif isinstance(link, ShowElements):
            viewer_of(self).show_elements(link)
        elif link:
            self._remember()
            self._show(self._view_of(link), link)

    def action_view(self, index: int) -> None:
        if self.views[index] is not self.view:
            self._remember()
            self._show(self.views[index], None)

    def _go_through_history(self, source: list[Link], other: list[Link]) -> None:
        if source:
            other.append(self.view.link)
            self._show(self._view_of(source[-1]), source.pop())

    def action_back(self) -> None:
        if self.has_class("zoomed"):
            self._zoom(None)
        elif self.focused is self.view.details:
            self.set_focus(self.view.first_pane)
        else:
            self._go_through_history(self._back_links, self._forward_links)

    def action_forward(self) -> None:
        self._go_through_history(self._forward_links, self._back_links)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "back" or bool(
            self._back_links or self.has_class("zoomed") or self.focused is self.view.details
        )

    def action_pane(self, step: int) -> None:
        was_zoomed = self.has_class("zoomed")
        self._zoom(None)
        panes = [
            pane
            for pane in self.view.query(Pane)
            if all(each.display for each in pane.ancestors_with_self)
        ]
        here = panes.index(self.focused) if self.focused in panes else -step
        self.set_focus(panes[(here + step) % len(panes)], scroll_visible=False)
        self._zoom(self.focused if was_zoomed else None)

    def _zoom(self, pane: Widget | None) -> None:
        if pane or self.has_class("zoomed"):
            kept = pane.ancestors_with_self if pane else []
            for each in self.view.query("Pane, .group"):
                each.set_class(each in kept, "zoom", update=False)
            self.view.set_class(pane is not None, "showing", update=False)
            self.set_class(pane is not None, "zoomed", update=False)
            self.app.stylesheet.update_nodes([self.view, *self.view.query("Pane, .group")])

    def action_zoom(self) -> None:
        self._zoom(None if self.has_class("zoomed") else self.focused)

    def action_copy(self) -> None:
        text = self.view.copied_text()
        self.app.copy_to_clipboard(text)
        viewer_of(self).show_message(
            f"copied {counted(len(text.splitlines()), 'line')}, if the terminal allows it (OSC 52)"
        )

    def key_sections(self) -> dict[str, list[Binding]]:
        """What the keys do here. Of two bindings of a key, the pane's own hides the general one."""
        pane = self.focused or self.view.main
        classes = [type(self.view), *type(pane).__mro__[: type(pane).__mro__.index(Pane)]]
        own = [each for kind in classes for each in vars(kind).get("BINDINGS", ())]
        moving = [
            each
            for each in Pane.BINDINGS
            if isinstance(each, Binding) and all(each.key != other.key for other in own)
        ]
        general = [each for each in self.BINDINGS if isinstance(each, Binding)]
        return {f"In {self.view.NAME}": own, "Everywhere": general, "In every list": moving}

    async def action_help(self) -> None:
        await self.app.push_screen(Help(self.key_sections()))
