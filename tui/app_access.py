"""What views and panes can ask of the app."""

from typing import TYPE_CHECKING, cast

from textual.dom import DOMNode

if TYPE_CHECKING:
    from graphreel.tui.app import Viewer


def viewer_of(node: DOMNode) -> "Viewer":
    return cast("Viewer", node.app)
