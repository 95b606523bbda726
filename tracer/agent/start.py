"""The recorder runs this file while a framework is being imported. See `csrc/python_agent.c`.

Any other module may be half imported then, so this one imports none.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType

_PACKAGE = "_graphreel_agent"

ATTACH_AFTER_IMPORT = {
    "torch": ("pytorch", "attach"),
    "torch._dynamo.output_graph": ("torch_compile", "attach_dynamo"),
    "torch._inductor.codecache": ("torch_compile", "attach_code_cache"),
    "torch._inductor.cudagraph_utils": ("torch_graph_trees", "attach_skips"),
    "torch._inductor.cudagraph_trees": ("torch_graph_trees", "attach_graph_trees"),
    "torch._inductor.runtime.triton_heuristics": ("triton_kernels", "attach_inductor"),
    "triton": ("triton_kernels", "attach"),
    "cupy": ("cupy_pool", "attach"),
    "jax": ("xla", "attach"),
    "numba.cuda": ("numba_kernels", "attach"),
}
"""For a framework's module: the agent's file and function that get it once it is imported."""


def _when_imported(spec: "ModuleSpec", action: "Callable[[], None]") -> None:
    """importlib clears this attribute when an import ends, also one that began before the agent."""
    original = type(spec)

    def set_attribute(self: "ModuleSpec", name: str, value: object) -> None:
        original.__setattr__(self, name, value)
        if name == "_initializing" and not value:
            self.__class__ = original
            action()

    spec.__class__ = type(original.__name__, (original,), {"__setattr__": set_attribute})


class _Importer:
    """Loads the agent's files, and notices the frameworks' modules."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._finding: set[str] = set()

    def _attach(self, module_name: str) -> None:
        # A module whose import failed is no longer there.
        if module := sys.modules.get(module_name):
            file, function = ATTACH_AFTER_IMPORT[module_name]
            try:
                recorder = __import__(f"{_PACKAGE}.recorder", fromlist=["*"])
            except Exception:
                # No error of the agent's may end the program's import.
                return
            recorder.attach(module, f"{_PACKAGE}.{file}", function)

    def watch(self, spec: "ModuleSpec") -> None:
        _when_imported(spec, lambda: self._attach(spec.name))

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name.partition(".")[0] == _PACKAGE:
            spec_type = sys.modules["_frozen_importlib"].ModuleSpec
            own: ModuleSpec = spec_type(name, self, is_package=name == _PACKAGE)
            return own
        if name in ATTACH_AFTER_IMPORT:
            return self._find_and_watch(name, path, target)
        return None

    def _find_and_watch(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None"
    ) -> "ModuleSpec | None":
        # Another finder may ask all the others in turn, as this one does.
        if name in self._finding:
            return None
        self._finding.add(name)
        try:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                    self.watch(spec)
                    return spec
            return None
        finally:
            self._finding.discard(name)

    def create_module(self, spec: "ModuleSpec") -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        name = module.__name__.partition(".")[2] or "__init__"
        with open(f"{self._folder}/{name}.py", "rb") as file:
            # Stacks leave out the frames of files with such a name.
            code: CodeType = compile(file.read(), f"<graphreel>/{name}.py", "exec")
        exec(code, vars(module))


def start(folder: str) -> None:
    importer = _Importer(folder)
    sys.meta_path.insert(0, importer)
    for name in ATTACH_AFTER_IMPORT:
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if spec and getattr(spec, "_initializing", False):
            importer.watch(spec)
