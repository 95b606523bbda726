"""Kernels with a recorded kernel's name and argument layout, and none of its code.

On a real GPU each appends an entry to a log: its kernel id, grid, block and shared bytes as eight
32-bit words, then its arguments. The log's first word says how many of its bytes are taken.
"""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from graphreel.format.records import Kernel

DEFAULT_SHARED_LIMIT = 48 << 10
"""A kernel that uses more dynamic shared memory must ask for it first."""
LOG_BYTES = 16 << 20
LOG_START = 8
ENTRY_HEAD = struct.Struct("<8I")

# The soft GPU runs the runtime's own kernels, which it knows by their prefix.
_USABLE_NAME = re.compile(r"(?!__amd|__hip|__oc|WARP_SZ$)([A-Za-z]|_\w)\w{0,8000}", re.ASCII)


@dataclass(frozen=True)
class StandIn:
    kernel_id: int
    """The recorded kernel's index."""
    name: str
    arg_offsets: tuple[int, ...]
    """Where each argument starts, and where the last ends. Each has the gap that follows it."""

    @classmethod
    def like(cls, kernel_id: int, kernel: Kernel, longest: int) -> "StandIn":
        """`longest` is the most argument bytes that any call gave the kernel."""
        layout = kernel.parameters or ()
        end = max([longest, *(offset + size for offset, size in layout)])
        offsets = tuple(sorted({0, end, *(offset for offset, _ in layout)}))
        usable = _USABLE_NAME.fullmatch(kernel.name)
        return cls(kernel_id, kernel.name if usable else f"stand_in_{kernel_id}", offsets)

    @property
    def sizes(self) -> list[int]:
        return [stop - start for start, stop in pairwise(self.arg_offsets)]

    @property
    def size(self) -> int:
        return self.arg_offsets[-1]

    @property
    def entry_size(self) -> int:
        return ENTRY_HEAD.size + -(-self.size // 8) * 8


_PTX_KERNEL = """
.visible .entry {name}({parameters})
{{
  .reg .pred %stop;
  .reg .b32 %r<8>;
  .reg .b64 %log, %at, %from, %end;
  mov.u32 %r0, %tid.x;   mov.u32 %r1, %tid.y;   mov.u32 %r2, %tid.z;
  mov.u32 %r3, %ctaid.x; mov.u32 %r4, %ctaid.y; mov.u32 %r5, %ctaid.z;
  or.b32 %r0, %r0, %r1; or.b32 %r0, %r0, %r2; or.b32 %r0, %r0, %r3;
  or.b32 %r0, %r0, %r4; or.b32 %r0, %r0, %r5;
  setp.ne.u32 %stop, %r0, 0;
  @%stop ret;
  mov.u64 %log, {log};
  atom.global.add.u64 %at, [%log], {entry_size};
  setp.gt.u64 %stop, %at, {last_start};
  @%stop ret;
  add.u64 %at, %at, %log;
  mov.u32 %r0, {number};
  mov.u32 %r1, %nctaid.x; mov.u32 %r2, %nctaid.y; mov.u32 %r3, %nctaid.z;
  mov.u32 %r4, %ntid.x;   mov.u32 %r5, %ntid.y;   mov.u32 %r6, %ntid.z;
  mov.u32 %r7, %dynamic_smem_size;
  st.global.v2.u32 [%at], {{%r0, %r1}};    st.global.v2.u32 [%at+8], {{%r2, %r3}};
  st.global.v2.u32 [%at+16], {{%r4, %r5}}; st.global.v2.u32 [%at+24], {{%r6, %r7}};
{copy}  ret;
}}
"""
# Parameters lie end to end in constant memory, so one loop from the first reads them all.
_PTX_COPY = """\
  mov.u64 %from, $argument0;
  add.u64 %end, %from, {size};
$next:
  .pragma "nounroll";
  ld.param.u8 %r0, [%from];
  st.global.u8 [%at+32], %r0;
  add.u64 %from, %from, 1;
  add.u64 %at, %at, 1;
  setp.eq.u64 %stop, %from, %end;
  @!%stop bra $next;
"""


def ptx_source(kernels: Sequence[StandIn], log: int, capability: int) -> str:
    """`capability` is the GPU's, as 90 for 9.0."""
    target = max(each for each in (50, 70, 90) if each <= max(capability, 50))
    # Arguments of more than 4 KiB need this newer version, which CUDA 12.0 does not read.
    version = "8.1" if any(kernel.size > 4096 for kernel in kernels) else "8.0"
    entries = (
        _PTX_KERNEL.format(
            name=kernel.name,
            parameters=", ".join(
                f".param .align 1 .b8 $argument{index}[{size}]"
                for index, size in enumerate(kernel.sizes)
            ),
            log=log,
            entry_size=kernel.entry_size,
            last_start=LOG_BYTES - kernel.entry_size,
            number=kernel.kernel_id,
            copy=_PTX_COPY.format(size=kernel.size) if kernel.size else "",
        )
        for kernel in kernels
    )
    return f".version {version}\n.target sm_{target}\n.address_size 64\n{''.join(entries)}"


_HIP_START = """
template <int N> struct Bytes {{ char bytes[N]; }};

__device__ __attribute__((always_inline)) inline void write_back(unsigned number, unsigned size) {{
  if (threadIdx.x | threadIdx.y | threadIdx.z | blockIdx.x | blockIdx.y | blockIdx.z) return;
  char *log = (char *){log}ull;
  unsigned long long length = 32 + (size + 7) / 8 * 8;
  unsigned long long at = atomicAdd((unsigned long long *)log, length);
  if (at > {log_bytes} - length) return;
  // Word 7 of a dispatch packet is its shared memory, all of which is dynamic here.
  unsigned shared = ((const unsigned *)__builtin_amdgcn_dispatch_ptr())[7];
  unsigned head[] = {{number, gridDim.x, gridDim.y, gridDim.z,
                     blockDim.x, blockDim.y, blockDim.z, shared}};
  const char *arguments = (const char *)__builtin_amdgcn_kernarg_segment_ptr();
  for (int i = 0; i < 8; i++) ((unsigned *)(log + at))[i] = head[i];
  for (unsigned i = 0; i < size; i++) log[at + 32 + i] = arguments[i];
}}
"""
# The label keeps a name such as `int` or `sinf` away from the C++ front end.
_HIP_KERNEL = """
extern "C" __global__ void kernel_{number}({parameters}) asm("{name}");
extern "C" __global__ void kernel_{number}({parameters}) {{ {body} }}
"""


def hip_source(kernels: Sequence[StandIn], log: int) -> str:
    entries = (
        _HIP_KERNEL.format(
            number=kernel.kernel_id,
            name=kernel.name,
            parameters=", ".join(f"Bytes<{size}>" for size in kernel.sizes),
            body=f"write_back({kernel.kernel_id}, {kernel.size});" if log else "",
        )
        for kernel in kernels
    )
    return _HIP_START.format(log=log, log_bytes=LOG_BYTES) + "".join(entries)
