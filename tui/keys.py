"""Key bindings, written once for the footer, the help and the command palette."""

from textual.binding import Binding


def key(keys: str, action: str, meaning: str, shown: str, footer: str = "") -> Binding:
    """`shown` spells the keys for people. One with a `footer` word is listed there.

    Priority makes the app handle each key before it reads the next. Without it, keys that arrive
    together, as they do over ssh, could all go to the view that the first of them left.
    """
    return Binding(keys, action, footer, bool(footer), shown, priority=True, tooltip=meaning)
