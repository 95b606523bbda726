"""The elements after a node: those that differ from another run's, or else all."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from graphreel.model.dtypes import FLOATS
from graphreel.model.labels import node_label
from graphreel.tui.app_access import viewer_of
from graphreel.tui.details.elements import table_items
from graphreel.tui.details.values import array_items
from graphreel.tui.keys import key
from graphreel.tui.node_values import NodeValues
from graphreel.tui.rows.document import Document, remark
from graphreel.tui.screens.dialog import Dialog
from graphreel.tui.widgets.pane import Pane

_WIDTH = 112
"""As in app.tcss. The pane has no size yet when its text is laid out."""
_DTYPES = "", *FLOATS


class ElementsDialog(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [
        key("q,v", "close", "close", "q"),
        key("d", "retype", "read the bytes as the next type", "d"),
    ]

    def __init__(self, values: NodeValues, node: int) -> None:
        super().__init__()
        self._values, self._node, self._dtype = values, node, 0
        self._pane = Pane(id="box")

    def compose(self) -> ComposeResult:
        yield self._pane

    def on_mount(self) -> None:
        self.set_focus(self._pane)
        self._list()

    def _list(self) -> None:
        dtype, stepped = _DTYPES[self._dtype], self._values.stepped
        width = min(self.app.size.width, _WIDTH) - 4

        def work() -> Document:
            tables = self._values.tables(self._node, dtype)
            items = [item for table in tables for item in table_items(table)]
            if (
                tables
                and dtype
                and all(elements.typed.dtype.name != dtype for _, elements, _ in tables)
            ):
                items.insert(0, remark(f"Not as {dtype}: the kernel or the bytes say otherwise."))
            document = Document(items if tables else array_items(self._values, self._node, width))
            if not len(document):
                document = Document([remark("This node points to no memory, or did not run.")])
            document.fit(width, 0)
            return document

        title = f"{node_label(stepped.run, self._node)} in launch {stepped.number:,}"
        retype = (
            f"d: type ({dtype or 'automatic'}), " if self._values.has_tables(self._node) else ""
        )
        self._pane.set_titles(title, f"{retype}esc closes")
        self._pane.show_text("Working…")
        viewer_of(self).work(ElementsDialog, work, self._arrived)

    def _arrived(self, document: Document) -> None:
        if self.is_attached:
            self._pane.show(document)

    def action_retype(self) -> None:
        self._dtype = (self._dtype + 1) % len(_DTYPES)
        self._list()
