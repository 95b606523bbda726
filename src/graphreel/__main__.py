"""The `graphreel` command, before it has imported any library."""

import atexit
import gc
import os
import sys


def prefer_own_libraries() -> None:
    """PYTHONPATH and the current folder are the recorded program's, and may hold another Python's
    NumPy. They are searched last, unless graphreel itself was installed there."""
    own = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    variable = os.environ.get("PYTHONPATH")
    folders = variable.split(os.pathsep) if variable else []
    if __name__ == "__main__" and not sys.flags.safe_path:
        folders.append(sys.path[0])
    foreign = {os.path.abspath(folder) for folder in folders} - {own}
    sys.path.sort(key=lambda folder: os.path.abspath(folder) in foreign)


def main() -> None:
    prefer_own_libraries()
    atexit.register(gc.freeze)  # spares the interpreter's last collection
    from graphreel import cli

    cli.main(prog_name="graphreel")


if __name__ == "__main__":
    main()
