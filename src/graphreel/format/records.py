"""What a trace holds beside its calls. Reading checks the file against these types."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from graphreel.spec.enumeration import Vendor
from graphreel.spec.releases import release_name, release_number
from graphreel.spec.triggers import TriggerKind

PAGE_SIZE = 64 << 10
PAGES_PER_BLOB = 64
MAX_ARGUMENT_BYTES = 32 << 10
TRIMMED_OFF = "later calls were trimmed off"

Natural = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]
_ArgumentBytes = Annotated[int, Meta(ge=0, le=MAX_ARGUMENT_BYTES)]
ArgumentLayout = tuple[tuple[_ArgumentBytes, _ArgumentBytes], ...]


class Runtime(Struct):
    vendor: Vendor
    path: str = ""
    version: Natural = 0
    """As the vendor numbers it: 13000 for CUDA 13.0, 60342134 for HIP 6.3.42134."""

    @property
    def release(self) -> str:
        return release_name(self.vendor, release_number(self.vendor, self.version))


class Device(Struct):
    name: str
    kind: Literal["gpu", "soft"] = "gpu"
    memory: Natural = 0
    architecture: str = ""


class Ending(Struct):
    """How the process ended, as far as `record` could see."""

    how: Literal["exit", "signal", "running", "unknown"] = "unknown"
    code: int | None = None
    """The exit code or the signal's number, if it is known."""
    requested: bool = False
    """The user asked for the stop, as with Ctrl-C."""
    time: Natural = 0
    """When it ended, or now if it still runs, counted like a call's `start`; 0 if unknown."""


class Totals(Struct):
    calls: Natural = 0
    failed: Natural = 0
    in_flight: Natural = 0
    threads: Natural = 0
    graphs: Natural = 0
    executables: Natural = 0
    launches: Natural = 0
    updates: Natural = 0
    refused_updates: Natural = 0
    snapshots: Natural = 0
    duration: Natural = 0


class ReplayOrigin(Struct):
    """Marks a trace as the replay of another."""

    trace: str = ""
    vendor: Vendor = "cuda"
    labels: list[str] = []
    """What was not as recorded: stand-in kernels, relocated memory and the like."""


class Trigger(Struct):
    """What `record --trigger` watched for, and the launch that fired it."""

    asked: list[TriggerKind] = []
    kind: Literal["nan", "fault", ""] = ""
    """Empty if it never fired."""
    call: Natural = 0
    launch: Natural = 0
    """Counted from 1 over the whole process, also where --keep has dropped launches."""
    lasted: bool = True
    """False for a NaN that the program downloaded, and that later launches overwrote."""
    address: Natural = 0
    """Of the first new NaN or infinity, in a buffer that outlives the launch."""
    dtype: str = ""
    """Of that buffer, if a framework said."""
    problem: str = ""
    """Why the trace has no snapshot of that launch."""
    first_harmless: Natural = 0
    """The first launch whose NaN or infinity did not count, or 0."""
    blind_spot: str = ""
    """Why some launches were not watched."""


class Header(Struct):
    vendor: Vendor = "cuda"
    recorder: str = ""
    """graphreel's version."""
    command: list[str] = []
    directory: str = ""
    host: str = ""
    pid: int = 0
    started: Natural = 0
    """Unix time in nanoseconds, from which the calls' `start` counts."""
    run: str = ""
    """Shared by the traces of one run. Under a launcher, each rank's `record` gives the same."""
    processes: Natural = 0
    """How many processes used the GPU under the same `record`, this one included; 0 if unknown."""
    stands_for_run: bool = False
    """It is the FILE of `record -o FILE`, and the run's other traces lie beside it."""
    user_code_rules: Natural = 0
    """The version of the rules that set `Frame.own`. A reader applies newer rules."""
    environment: dict[str, str] = {}
    """Only the variables that steer a runtime or name a rank."""
    python: str = ""
    frameworks: dict[str, str] = {}
    """The version of each framework that gave names to the calls."""
    runtimes: list[Runtime] = []
    devices: list[Device] = []
    ending: Ending = field(default_factory=Ending)
    stopped: str = ""
    """Why the calls end before the process did, if they do."""
    keep: Natural = 0
    """The bytes that --keep allowed, or 0. The calls after the last gap are then all there."""
    notes: list[str] = []
    """What could not be recorded."""
    origin: ReplayOrigin | None = None
    trigger: Trigger | None = None
    totals: Totals = field(default_factory=Totals)

    @property
    def lost_calls(self) -> bool:
        """Whether calls are missing at the end that nobody asked to leave out."""
        return bool(self.stopped) and not self.stopped.startswith(TRIMMED_OFF)

    @property
    def complete(self) -> bool:
        return self.ending.how == "exit" and not self.stopped


class Kernel(Struct, frozen=True):
    name: str = ""
    """As the driver knows it, so mangled."""
    demangled: str = ""
    parameters: ArgumentLayout | None = None
    """Each argument's offset and size, or None if the runtime would not say."""
    image: Natural = 0
    """Which load of a module it came from. The code is the blob `image/N`, if it was recorded."""


class Frame(Struct, frozen=True):
    function: str = ""
    file: str = ""
    line: Natural = 0
    text: str = ""
    """The source line, for the user's own frames."""
    module: str = ""
    offset: Natural = 0
    own: bool = False
    """In the user's code, and not in a library or a generated stub."""

    @property
    def is_own_line(self) -> bool:
        return self.own and self.line > 0

    @property
    def place(self) -> str:
        """`serve.py:88`, or `libfoo.so+0x1a2b` where there is no line."""
        if self.line:
            return f"{self.file.rpartition('/')[2]}:{self.line}"
        return f"{self.module.rpartition('/')[2] or '?'}+{self.offset:#x}"


class Scope(Struct, frozen=True, omit_defaults=True):
    """Where in the framework's terms a call was made."""

    module: str = ""
    op: str = ""
    backward: str = ""
    """The autograd node that was running, such as MmBackward0."""
    modules: tuple[str, ...] = ()
    lines: tuple[Frame, ...] = ()
    """The modules and source lines that a fused kernel was made from."""
    arguments: tuple[str, ...] = ()
    """The names of the kernel's arguments."""


class TensorType(Struct, frozen=True, array_like=True):
    dtype: str = ""
    shape: tuple[Natural, ...] = ()
    strides: tuple[Natural, ...] = ()
    """In elements."""


class Region(Struct):
    """An allocation or a device global that a launch could reach."""

    address: Natural
    size: Natural
    before: bytes
    """A little-endian uint32 page number for each PAGE_SIZE bytes from `address` on."""
    after: bytes
    """The same after the launch, or empty if the launch did not end well."""
    on_host: bool = False
    symbol: str = ""
    """The name of a device global."""
    image: Natural = 0
    is_pageable: bool = False
    """Host memory that is not pinned. The region is exactly what copy nodes read or write."""
    array: bytes = b""
    """The CUDA_ARRAY3D_DESCRIPTOR of a CUDA array. It has no address, so `address` is made up."""


class Texture(Struct, frozen=True):
    """A texture object or a surface object, with CUDA's own descriptions of it."""

    handle: Natural
    is_surface: bool
    resource: bytes
    """A CUDA_RESOURCE_DESC, with the address of an array's region in place of the array. It is
    empty if what the object reads could not be recorded."""
    sampling: bytes
    """A CUDA_TEXTURE_DESC."""
    view: bytes
    """A CUDA_RESOURCE_VIEW_DESC, or empty."""


class Snapshot(Struct):
    call: Natural
    """The launch's call number."""
    regions: list[Region] = []
    textures: list[Texture] = []


class Definitions(Struct):
    """What calls refer to by index. Entry 0 of a list that starts with one stands for none."""

    kernels: list[Kernel] = field(default_factory=lambda: [Kernel()])
    frames: list[Frame] = []
    stacks: list[tuple[Natural, ...]] = field(default_factory=lambda: [()])
    """Indices into `frames`, innermost first."""
    threads: list[int] = []
    """The system's id of each thread."""
    symbols: list[str] = []
    snapshots: list[Snapshot] = []
    scopes: list[Scope] = field(default_factory=lambda: [Scope()])
    tensor_types: list[TensorType] = field(default_factory=lambda: [TensorType()])
