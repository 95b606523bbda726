"""What the trigger takes for a new NaN or infinity. Its kernels share this code with the host."""

import ctypes

import numpy as np
import pytest

from support.fake import compile_c
from support.running import TESTS

DTYPES = {"": 0, "f2": 1, "bf16": 2, "f4": 3, "f8": 4}
NEW = {8: "nan", 16: "inf", 32: "-inf"}
GARBAGE = 64
INSPECT = """
#include "non_finite.h"
uint32_t inspect(const uint8_t *now, const uint8_t *before, uint32_t size, int dtype) {
  PageSpan span = {0, 0, size, dtype, size <= 8};
  SpanResult result = {0};
  for (uint32_t at = 0; at < size; at += 16) inspect_vector(&span, now, before, at, &result);
  return result.found;
}
"""


@pytest.fixture(scope="module")
def new_in(tmp_path_factory):
    (source := tmp_path_factory.mktemp("non_finite") / "inspect.c").write_text(INSPECT)
    options = "-O2", "-shared", "-fPIC", f"-I{TESTS.parent}/tracer/csrc"
    inspect = ctypes.CDLL(compile_c(source, source.with_suffix(".so"), *options)).inspect

    def kinds(before, now, dtype=""):
        found = inspect(now.tobytes(), before.tobytes(), now.nbytes, DTYPES[dtype])
        return set() if found & GARBAGE else {name for bit, name in NEW.items() if found & bit}

    return kinds


def floats(values, dtype):
    if dtype == "bf16":
        return np.array(values, "f4").view("u2")[1::2].copy()
    return np.array(values, dtype)


@pytest.mark.parametrize("dtype", ["f2", "bf16", "f4", "f8"])
def test_typed_values(new_in, dtype):
    limits = np.finfo("f4" if dtype == "bf16" else dtype)

    def new(before, now, padding=(1,) * 8):
        return new_in(*(floats([*padding, each], dtype) for each in (before, now)), dtype)

    assert new(1, np.nan) == new(np.inf, np.nan) == {"nan"} and new(1, np.inf) == {"inf"}
    assert not new(np.nan, np.nan) and not new(np.inf, np.inf) and not new(1, limits.max)
    assert not new(-1, -np.inf) and not new(limits.min, -np.inf), "masks"
    assert new(limits.min / 2, -np.inf) == new(-1, -np.inf, padding=()) == {"-inf"}


@pytest.mark.parametrize("dtype", ["f2", "bf16", "f4", "f8"])
def test_untyped_rows_of_nan(new_in, dtype):
    before = floats(np.linspace(1, 2, 256), dtype)
    now = floats([*np.linspace(2, 3, 128), *[np.nan] * 128], dtype)
    if dtype == "f2":
        now.view("u2")[128:] = 0x7FFF
    assert new_in(before, now) == {"nan"}


def test_other_bytes_are_no_nans(new_in):
    random = np.random.default_rng(0)
    noise = random.integers(0, 1 << 32, (2, 1 << 14), "u4")
    noise[1, ::512] = 0x7FFFFFFF
    assert not new_in(*noise) and not new_in(*noise, "f2")
    distances = np.arange(1, 257, dtype="i4")
    assert not new_in(distances, np.where(distances % 2, distances, 2**31 - 1).astype("i4"))
    assert not new_in(distances, np.full(256, 2**31 - 1, "i4"))
    assert not new_in(distances, np.full(256, -1, "i4"))
