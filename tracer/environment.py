"""The environment that makes a command load the recorder."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from graphreel import tracer
from graphreel.errors import GraphreelError

RECORDER_LIBRARY = "libgraphreel.so"
DEFAULT_MEMORY_LIMIT = 16 << 30


@dataclass(frozen=True)
class MemoryOptions:
    """Which launches get their memory recorded. With no selector, each graph's first."""

    limit: int = DEFAULT_MEMORY_LIMIT
    graphs: Sequence[range] = ()
    launches: Sequence[range] = ()
    every: int = 0


def small_copy_limit(keep: int) -> int:
    """The longest copy whose bytes are recorded with --keep and --memory."""
    return min(keep // 256, 4 << 20)


def find_recorder() -> Path:
    # In an editable install the package has two folders, and it does not lie beside this file.
    paths = [Path(folder, "lib", RECORDER_LIBRARY) for folder in tracer.__path__]
    if not (path := next(filter(Path.is_file, paths), None)):
        raise GraphreelError(
            f"the recorder's library {paths[0]} is missing", "Reinstall graphreel."
        )
    return path


@contextmanager
def preloadable_recorder() -> Iterator[Path]:
    shim = find_recorder()
    # The dynamic linker splits LD_PRELOAD at these, and knows no quoting.
    if not re.search("[ :]", str(shim)):
        yield shim
        return
    with tempfile.TemporaryDirectory(prefix="graphreel-") as folder:
        (link := Path(folder, RECORDER_LIBRARY)).symlink_to(shim)
        yield link


def inherited_environment() -> dict[str, str]:
    """As this process got it: under the C locale, Python adds LC_CTYPE to its own."""
    environment = dict(os.environ)
    if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
        environment.pop("LC_CTYPE", None)
    return environment


def _ranges_text(ranges: Sequence[range]) -> str:
    return ",".join(f"{each.start}-{each.stop - 1}" for each in ranges)


def recording_environment(
    base: Mapping[str, str],
    shim: Path,
    journal_prefix: Path,
    memory: MemoryOptions | None,
    keep: int = 0,
) -> dict[str, str]:
    # An outer recording gives way to this one.
    preloaded = re.findall("[^ :]+", base.get("LD_PRELOAD", ""))
    others = [each for each in preloaded if not each.endswith(RECORDER_LIBRARY)]
    sanitizer_options = ["verify_asan_link_order=0", *filter(None, [base.get("ASAN_OPTIONS")])]
    # NVTX has room for one tool, and the user's own comes first.
    nvtx_tool = base.get("NVTX_INJECTION64_PATH", "")
    return {
        **base,
        "NVTX_INJECTION64_PATH": nvtx_tool
        if nvtx_tool and not nvtx_tool.endswith(RECORDER_LIBRARY)
        else str(shim),
        "LD_PRELOAD": ":".join([str(shim), *others]),
        # A program built with AddressSanitizer would refuse to start with any library preloaded.
        "ASAN_OPTIONS": ":".join(sanitizer_options),
        "GRAPHREEL_JOURNAL": str(journal_prefix),
        "GRAPHREEL_KEEP": str(keep),
        "GRAPHREEL_SMALL_COPY": str(small_copy_limit(keep)) if memory else "",
        "GRAPHREEL_MEMORY": str(memory.limit) if memory else "",
        "GRAPHREEL_GRAPHS": _ranges_text(memory.graphs) if memory else "",
        "GRAPHREEL_LAUNCHES": _ranges_text(memory.launches) if memory else "",
        "GRAPHREEL_EVERY": str(memory.every) if memory else "",
    }
