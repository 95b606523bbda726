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
from graphreel.spec.triggers import LOSS_SCALER_KERNEL, TRIGGER_KINDS

RECORDER_LIBRARY = "libgraphreel.so"
DEFAULT_MEMORY_LIMIT = 16 << 30
_OWN_PREFIX = "GRAPHREEL_"
# Lists the settings of a recording, so that a recording inside it inherits none of them.
_SETTINGS_VARIABLE = "GRAPHREEL_SETTINGS"


@dataclass(frozen=True)
class MemoryOptions:
    """Which launches get their memory recorded. With no selector, each graph's first."""

    limit: int = DEFAULT_MEMORY_LIMIT
    graphs: Sequence[range] = ()
    launches: Sequence[range] = ()
    every: int = 0
    triggers: Sequence[str] = ()
    """Of TRIGGER_KINDS. The launch that fires one is recorded too."""
    is_only_triggered: bool = False


def small_copy_limit(keep: int) -> int:
    """The longest copy whose bytes are recorded with --keep and --memory."""
    return min(keep // 256, 4 << 20)


def find_recorder() -> Path:
    # In an editable install the package has two folders, and it does not lie beside this file.
    paths = [Path(folder, "lib", RECORDER_LIBRARY) for folder in tracer.__path__]
    if path := next(filter(Path.is_file, paths), None):
        return path
    import platform

    system = f"{platform.system()} on {platform.machine()}"
    if platform.system() == "Linux" and platform.machine() in ("x86_64", "aarch64"):
        raise GraphreelError(
            f"this installation of graphreel cannot record: it has no {RECORDER_LIBRARY}",
            f"Install the wheel for {system}, or install from source. Both need glibc.",
        )
    raise GraphreelError(
        f"this system ({system}) cannot record: the recorder needs Linux on x86-64 or aarch64",
        "Record on the machine with the GPU. You can read, check and view the trace here.",
    )


@contextmanager
def preloadable_recorder() -> Iterator[Path]:
    recorder = find_recorder()
    # The dynamic linker splits LD_PRELOAD at these, and knows no quoting.
    if not re.search("[ :]", str(recorder)):
        yield recorder
        return
    with tempfile.TemporaryDirectory(prefix="graphreel-") as folder:
        (link := Path(folder, RECORDER_LIBRARY)).symlink_to(recorder)
        yield link


def inherited_environment() -> dict[str, str]:
    """As this process got it: under the C locale, Python adds LC_CTYPE to its own."""
    environment = dict(os.environ)
    if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
        environment.pop("LC_CTYPE", None)
    return environment


def launch_settings(
    graphs: Sequence[range], launches: Sequence[range], every: int
) -> dict[str, str]:
    """The settings that choose launches."""

    def text(ranges: Sequence[range]) -> str:
        return ",".join(f"{each.start}-{each.stop - 1}" for each in ranges)

    return {"GRAPHS": text(graphs), "LAUNCHES": text(launches), "EVERY": str(every)}


def values_settings(
    graphs: Sequence[range] = (), launches: Sequence[range] = (), every: int = 0
) -> dict[str, str]:
    return {"VALUES": "1"} | launch_settings(graphs, launches, every)


def timing_settings() -> dict[str, str]:
    """Where the recorder looks for CUPTI, if the program has not loaded it."""
    toolkits = filter(None, [*map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")), "/usr/local/cuda"])
    folders = [
        f"{toolkit}/{each}" for toolkit in toolkits for each in ("lib64", "extras/CUPTI/lib64")
    ]
    paths = [f"{folder}/libcupti.so" for folder in folders]
    return {"CUPTI": ":".join([*paths, "libcupti.so.13", "libcupti.so.12"])}


def _memory_settings(memory: MemoryOptions, keep: int) -> dict[str, str]:
    limits = {"MEMORY": str(memory.limit), "SMALL_COPY": str(small_copy_limit(keep))}
    settings = limits | launch_settings(memory.graphs, memory.launches, memory.every)
    if memory.triggers:
        bits = sum(1 << TRIGGER_KINDS.index(kind) for kind in {*memory.triggers})
        settings |= {"TRIGGER": str(bits), "SCALER_KERNEL": LOSS_SCALER_KERNEL}
    # No launch has the number 0.
    return settings | ({"LAUNCHES": "0-0", "SMALL_COPY": "0"} if memory.is_only_triggered else {})


def recording_environment(
    base: Mapping[str, str],
    recorder: Path,
    journal_prefix: Path,
    memory: MemoryOptions | None,
    keep: int = 0,
    settings: Mapping[str, str] = {},
) -> dict[str, str]:
    """Each of the `settings` reaches the recorder's `setting_text` and `setting_number`."""
    own = {
        "JOURNAL": str(journal_prefix),
        "KEEP": str(keep),
        "AGENT": str(Path(__file__).with_name("agent")),
        **(_memory_settings(memory, keep) if memory else {}),
        **settings,
    }
    # An outer recording gives way to this one.
    outer = {_OWN_PREFIX + name for name in base.get(_SETTINGS_VARIABLE, "").split()}
    preloaded = re.findall("[^ :]+", base.get("LD_PRELOAD", ""))
    others = [each for each in preloaded if not each.endswith(RECORDER_LIBRARY)]
    sanitizer_options = ["verify_asan_link_order=0", *filter(None, [base.get("ASAN_OPTIONS")])]
    # NVTX takes only one tool, and the user's own comes first.
    nvtx_tool = base.get("NVTX_INJECTION64_PATH", "")
    if not nvtx_tool or nvtx_tool.endswith(RECORDER_LIBRARY):
        nvtx_tool = str(recorder)
    return {
        **{name: value for name, value in base.items() if name not in outer},
        **{_OWN_PREFIX + name: value for name, value in own.items()},
        _SETTINGS_VARIABLE: " ".join(own),
        "NVTX_INJECTION64_PATH": nvtx_tool,
        "LD_PRELOAD": ":".join([str(recorder), *others]),
        # A program built with AddressSanitizer would refuse to start with any library preloaded.
        "ASAN_OPTIONS": ":".join(sanitizer_options),
    }
