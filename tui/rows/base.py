"""What a pane asks of the thing that it lists."""

from collections.abc import Sequence

from graphreel.tui.layout.folded import Folded
from graphreel.tui.lines import Line


class Rows:
    """*Entries* are what the cursor moves over. Each takes one line, unless a subclass differs."""

    width = 80

    def __len__(self) -> int:
        return 0

    def line(self, y: int) -> Line:
        raise NotImplementedError

    def fit(self, width: int, height: int) -> None:
        self.width = width

    def heading(self) -> Sequence[Line]:
        """Lines that stay above the rest."""
        return ()

    def prepare(self, lines: range, cursor: int) -> bool:
        """These lines are about to be drawn. Says whether those drawn before are out of date."""
        return False

    @property
    def height(self) -> int:
        return len(self)

    def lines_of(self, entry: int) -> range:
        return range(entry, entry + 1)

    def entry_at(self, y: int) -> int:
        return y

    def is_selectable(self, entry: int) -> bool:
        return True


class FoldedRows(Rows):
    folded: Folded

    def __len__(self) -> int:
        return len(self.folded)
