"""JAX: the HLO of each program that XLA compiles for a GPU. `format/journal/xla.py` reads it."""

import sys
import time
from typing import Any

from . import recorder


@recorder.guarded("the ops and lines of XLA's kernels")
def _define_program(executable: Any) -> None:
    if any(device.platform == "gpu" for device in executable.local_devices()):
        for module in executable.hlo_modules():
            recorder.define("xla_program", (time.time_ns(), module.to_string()))


def attach(jax: Any) -> None:
    compiler = sys.modules["jax._src.compiler"]
    compile_program = compiler.compile_or_get_cached

    def compile_and_define(*args: Any, **kwargs: Any) -> Any:
        executable = compile_program(*args, **kwargs)
        _define_program(executable)
        return executable

    recorder.replace_function(compiler, "compile_or_get_cached", compile_and_define)
