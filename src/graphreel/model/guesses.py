"""Everything that is inferred from a kernel's name or from the look of bytes.

Each rule stands here once, with its reason. Callers use a fact from the trace where there is one,
and come here only without it. Rules on names match whole words, never parts of a word.
"""

import re
from functools import lru_cache

import numpy as np

from graphreel.format.array_types import Addresses, Array, Bytes, Mask, Words
from graphreel.format.records import Kernel
from graphreel.model.arrays import distinct
from graphreel.model.dtypes import DTYPES, FLOATS, Dtype

# Kernel names

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


@lru_cache(maxsize=1 << 14)
def _words(name: str) -> str:
    """`nccl dev kernel sum bf 16` for `ncclDevKernel_Sum_bf16`."""
    return " ".join(_WORD.findall(name)).lower()


def _full_name(kernel: Kernel) -> str:
    return kernel.demangled or kernel.name


def _rule(*phrases: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(phrases)})\b")


def _matches(rule: re.Pattern[str], kernel: Kernel) -> bool:
    return bool(rule.search(_words(_full_name(kernel))))


_COLLECTIVE = _rule("nccl|rccl|msccl|mscclpp|nvshmem[ix]?|rocshmem", "cross device reduce")
_RANDOM = _rule(
    "(cu|hip|roc)?rand|rand(n|int|perm|om)|p?rng|philox|threefry",
    "dropout|distribution|bernoulli|multinomial|gumbel|noise",
    "(?<!up )(?<!down )(?<!grid )(?<!sub )sampl(e|es|er|ing)",
)
_MASK = _rule("mask(s|ed|ing)?|tril|triu|where")
_VENDOR_LIBRARY = _rule(
    "cublas|cudnn|cufft|cusparse|cusolver|nvjet|xmma|nccl",
    "cijk|miopen|mi open|rocblas|hipblas|hipblaslt|rccl",
    "at (6 )?(native|cuda)|fmha cutlass",
    r"^(void )?(maxwell|volta|turing|ampere|hopper) .*[a-z]?gem[mv]",
    r"^(void )?([sdh]gemm largek|gemm fusion)",
)
_TEMPLATE_LIBRARY = re.compile(
    r"^(\S+ )?(cutlass\w*|thrust|cub|rocprim|hipcub|ck|ck_tile)::|^cutlass\d*x?_"
    r"|^_ZN\d+(cutlass|thrust|cub|rocprim|hipcub|ck|ck_tile)\d"
)
_FUNCTOR = re.compile(r"::(\w*Functor\w*|\w+_(?:kernel_cuda|kernel_impl|cuda_out|cuda))[<(,>]")
_FUNCTOR_WRAPPER = re.compile(r"[AB]UnaryFunctor|BinaryFunctor|gpu_kernel_impl")
_FUNCTOR_WITH_SCALAR = re.compile(
    r"at::native::(?:FillFunctor|CUDAFunctor(?:OnSelf|OnOther)?_\w+)<([\w: ]+)>"
)
_CUTLASS_WRAPPER = re.compile(r"cutlass::(?:Kernel2?|device_kernel)<\s*(?:\w+::)*(\w+)")
_ELEMENTWISE = _rule("elementwise")


def is_collective(kernel: Kernel) -> bool:
    """Whether it waits for other processes, as the kernels of these libraries and vLLM's do."""
    return _matches(_COLLECTIVE, kernel)


def is_random_kernel(kernel: Kernel) -> bool:
    """Whether it draws random numbers, so that a changing integer argument is likely its seed."""
    return _matches(_RANDOM, kernel)


def is_mask_kernel(kernel: Kernel) -> bool:
    """Whether it builds or applies a mask, so that it writes -inf on purpose."""
    return _matches(_MASK, kernel)


def is_library_kernel(kernel: Kernel) -> bool:
    """Whether it comes from a vendor's library or from PyTorch, and not from the user's source.

    Users' own kernels take the types of template libraries, so only their namespaces count.
    """
    return _matches(_VENDOR_LIBRARY, kernel) or bool(_TEMPLATE_LIBRARY.search(_full_name(kernel)))


def framework_of(kernel: Kernel) -> str:
    """`PyTorch`, `CuPy` or "". Their own kernels have a namespace or a prefix of their own."""
    prefixes = {"PyTorch": "_ZN2at6native", "CuPy": "cupy_"}
    return next((name for name, start in prefixes.items() if kernel.name.startswith(start)), "")


@lru_cache(maxsize=1 << 12)
def elementwise_op(kernel: Kernel) -> str:
    """`add`, or "". PyTorch runs most ops through a few kernels, with a functor that names each."""
    if not _ELEMENTWISE.search(_words(kernel.demangled.partition("<")[0])):
        return ""
    names = (
        each for each in _FUNCTOR.findall(kernel.demangled) if not _FUNCTOR_WRAPPER.match(each)
    )
    return re.sub(r"(CUDA)?Functor(On\w+?(?=_))?_?|_(kernel|cuda).*", "", next(names, "")).lower()


def wrapped_kernel_name(name: str) -> str:
    """CUTLASS names every kernel alike, and says which it is in the template's first argument."""
    return match[1] if (match := _CUTLASS_WRAPPER.search(name)) else ""


def functor_scalar_type(type_name: str) -> str:
    """`float` for `FillFunctor<float>`, or "". These functors of PyTorch hold just one number."""
    return match[1] if (match := _FUNCTOR_WITH_SCALAR.fullmatch(type_name)) else ""


# Words in arguments and in memory


def look_like_addresses(words: Words) -> Mask:
    """For words outside every known allocation.

    Linux maps libraries, stacks and most heaps between 2**40 and 2**48. Smaller words are more
    often sizes, or two 32-bit numbers.
    """
    return np.asarray((words >> 40 > 0) & (words >> 48 == 0))


def look_like_heap_pointers(bits: Array) -> bool:
    """For the values that one slot of a struct had, as unsigned integers.

    The heap of a program that is linked at a fixed address lies from 4 MiB up, among ordinary
    numbers. Its pointers are multiples of 8, but seldom as round as sizes are.
    """
    return bool(not np.any(bits & 7) and np.any(bits & 0xFFFF) and bits.max() >> 22)


def look_like_overwritten_pointers(addresses: Addresses) -> Mask:
    """A small 32-bit field that was written over the low half of an old pointer leaves this."""
    return np.asarray(addresses & 0xFFFF_0000 == 0)


def look_like_philox_offsets(values: Array) -> bool:
    """A Philox generator advances by whole counters, which are four numbers each."""
    steps = np.diff(values)
    return values.itemsize == 8 and bool(np.all((steps >= 0) & (steps % 4 == 0)))


def is_arena(pointer_count: int) -> bool:
    """Whether an allocation that a launch has so many different pointers into holds many buffers.

    A few pointers are more often the parts of one buffer, which a node may read as a whole.
    """
    return pointer_count >= 8


def are_everyday_numbers(values: Array) -> bool:
    """Bytes that are read as the wrong type, or are padding, tend to be huge or tiny."""
    sizes = np.abs(values[values != 0].astype(float))
    if values.dtype.kind == "i":
        return bool(np.all(sizes < 1 << 28))
    return bool(np.all((sizes > 1e-15) & (sizes < 1e12)))


# Element types. The best guess is the type in which the bytes have the shortest description, in
# bits, if they are everyday numbers of that type.

_GUESSABLE = (*FLOATS.values(), DTYPES["i32"], DTYPES["i64"], DTYPES["u8"])
# cuBLAS spells the types of a product's input, sum and output as letters: h, t (bf16), s and d.
_NAMED_TYPES = {
    "f16": _rule(r"half|(?<!b )(f|fp|float) 16|hsh|hss|hhh|hgemm|h \d{3,} gemm"),
    "bf16": _rule("b ?float 16|bf 16|tst|tss"),
    "f32": _rule("float(?! 16)|t?f 32|fp 32|sgemm"),
    "f64": _rule("double|f 64|dgemm"),
    "i64": _rule("long"),
}
_NAMED_DISCOUNT = 0.87
_SAMPLE_WORDS = 2048
_FIRST_NON_FINITE_COST = 6
_ENOUGH_OFFSETS = 8
_FLAG_VALUES = 0, 1, 255


@lru_cache(maxsize=1024)
def named_dtypes(kernel: Kernel) -> frozenset[str]:
    """The element types that a kernel's name mentions."""
    return frozenset(name for name, rule in _NAMED_TYPES.items() if _matches(rule, kernel))


def _bit_lengths(values: Array) -> Array:
    return np.asarray(np.frexp(values.astype(float))[1])


def _float_costs(dtype: Dtype, bits: Array) -> Array:
    width = 8 * dtype.size - 1 - dtype.mantissa
    top, full = (1 << width) - 1, (1 << dtype.mantissa) - 1
    fraction = (bits & np.uint64(full)).astype(np.int64)
    exponent = (bits >> np.uint64(dtype.mantissa) & np.uint64(top)).astype(np.int64)
    is_zero = (exponent == 0) & (fraction == 0)
    powers = exponent[~is_zero & (exponent != top)] - top // 2
    centre = float(np.clip(np.median(powers), -34, 34)) if len(powers) else 0.0
    scale = 2.3 + 0.04 * abs(centre) + 0.6 * np.abs(exponent - top // 2 - centre)
    digits = np.where(fraction, dtype.mantissa + 1 - _bit_lengths(fraction & -fraction), 0)
    costs = 1 + np.minimum(scale, width + 3) + np.minimum(digits + 3, dtype.mantissa)
    costs[(exponent == 0) & ~is_zero] += 1
    # Hardware makes only a few of the many NaNs, so any other nearly rules the type out.
    is_usual = np.isin(fraction, (0, full, (full + 1) // 2, full >> 29 << 29))
    # All ones is -1 as an integer, and no GPU makes that NaN.
    is_usual &= bits != (1 << 8 * dtype.size) - 1
    costs = np.where(exponent == top, np.where(is_usual, 4, 400), costs)
    if dtype.size == 2:
        # The low half of a single f32 sum is an f16 infinity once in a hundred times.
        costs[np.flatnonzero(exponent == top)[:1]] += _FIRST_NON_FINITE_COST
    return np.where(is_zero, 1, costs)


def _integer_costs(dtype: Dtype, bits: Array) -> Array:
    sizes = np.abs(dtype.numbers(bits).astype(float))
    # Offsets are multiples of a power of two, which makes their low halves look like round floats.
    if len(distinct(bits)) >= _ENOUGH_OFFSETS and int(bits.max()) < 1 << 8 * dtype.size - 8:
        every = int(np.bitwise_or.reduce(bits))
        sizes /= every & -every
    lengths = _bit_lengths(sizes)
    usual = np.median(lengths[bits != 0]) if bits.any() else 0
    spread = 0.3 * np.abs(lengths - usual) + 0.4 * np.maximum(lengths - 24, 0)
    return np.where(bits == 0, 1, 1.5 + lengths + spread)


def _cost(dtype: Dtype, sample: Bytes, written: Mask, is_named: bool) -> float:
    bits = dtype.bits(sample)
    if dtype.is_float:
        costs = _float_costs(dtype, bits.astype(np.uint64))
        if dtype.size < 8 and not bits[::2].any():
            costs += 2  # Round numbers of twice the width look like this.
    elif dtype.size == 1:
        costs = np.where(np.isin(bits, _FLAG_VALUES), 2.5, 8.3)
    else:
        costs = _integer_costs(dtype, bits)
    # A name counts only for numbers that fit: a kernel of halves often writes f32 statistics too.
    costs = np.where(is_named & (costs < 8 * dtype.size), _NAMED_DISCOUNT * costs, costs)
    is_written = dtype.bits(written.view("u1")) != 0
    total = float(np.where(is_written, costs, np.minimum(costs, 8 * dtype.size)).sum())
    return total + (_NAMED_DISCOUNT if is_named else 1)


def guess_dtype(content: Bytes, written: Mask, kernel: Kernel, preferred: str = "") -> Dtype:
    """The type of what `kernel` wrote. `preferred` wins unless another type fits far better."""
    words, marks = (DTYPES["i64"].bits(each.view("u1")) for each in (content, written))
    indices = np.flatnonzero((marks != 0) & (words != 0))
    indices = indices[:: len(indices) // _SAMPLE_WORDS + 1]
    sample, is_written = words[indices].view("u1"), marks[indices].view(bool)
    named = named_dtypes(kernel)
    costs = {each.name: _cost(each, sample, is_written, each.name in named) for each in _GUESSABLE}
    best = min(costs, key=costs.__getitem__)
    return DTYPES[preferred if preferred and costs[preferred] <= 1.3 * costs[best] + 16 else best]
