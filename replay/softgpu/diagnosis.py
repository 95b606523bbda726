"""Says why a HIP release does not run on the soft GPU, and what can help."""

import re

from graphreel.replay.protocol import UnavailableError
from graphreel.spec.releases import MEASURED

UNSUPPORTED_EXIT_CODE = 86
"""With which the soft GPU ends a process that needs something that it lacks. See csrc/softgpu.h."""

_PICK_ANOTHER = (
    f"The soft GPU runs {', '.join(rules.name for rules in MEASURED['hip'])}."
    " Pick one with --hip RELEASE: `graphreel doctor` lists those that are installed."
)
_REPORT = "Please report this message, so that the soft GPU can learn this release."


def load_failure(runtime: str, error: str) -> UnavailableError:
    """`error` is the dynamic loader's message about a runtime, which `runtime` names."""
    if symbol := re.search(r"(?:undefined symbol:|symbol) (hsa_\w+)", error):
        return UnavailableError(
            f"{runtime} needs the function {symbol[1]}, which the soft GPU lacks",
            f"{_PICK_ANOTHER}\n{_REPORT}",
        )
    if version := re.search(r"version `((?:GLIBC|GLIBCXX|CXXABI)_[\d.]+)' not found", error):
        return UnavailableError(
            f"{runtime} needs {version[1]}, which this system's libraries do not have",
            f"It was built for a newer Linux. Run graphreel there.\n{_PICK_ANOTHER}",
        )
    return UnavailableError(
        f"cannot load {runtime}: {error}",
        "Put the libraries that it needs on LD_LIBRARY_PATH. If `graphreel setup` installed it,"
        " run `graphreel setup --force`.",
    )


def unsupported_work(last_line: str) -> UnavailableError:
    """`last_line` is what the soft GPU printed before it exited with UNSUPPORTED_EXIT_CODE."""
    return UnavailableError(last_line.rpartition("softgpu: ")[2], f"{_PICK_ANOTHER}\n{_REPORT}")
