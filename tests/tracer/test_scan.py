"""The kernel that hashes pages and finds pointers, in an interpreter, against the host's code."""

import ctypes

import numpy as np
import pytest

from graphreel.tracer.generate import generate
from support.fake import compile_c
from support.ptx import Kernel
from support.running import TESTS

SOURCES = TESTS.parent / "tracer" / "csrc"
PAGE_WORDS, ADDRESS = 8192, 0x7F00_0000_0008


@pytest.fixture(scope="module")
def hash_page(tmp_path_factory):
    generate(folder := tmp_path_factory.mktemp("pages"))
    (folder / "only.map").write_text("{ global: hash_page; local: *; };")
    only = "-ffunction-sections", f"-Wl,--gc-sections,--version-script={folder}/only.map"
    options = "-O3", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{folder}", *only
    function = ctypes.CDLL(compile_c(SOURCES / "pages.c", folder / "pages.so", *options)).hash_page
    function.restype = ctypes.c_uint64
    return lambda words: function(words.tobytes(), ctypes.c_size_t(words.nbytes))


@pytest.mark.parametrize(
    ("count", "pieces"), [(1, 1), (255, 1), (1024, 1), (1793, 7), (2 * PAGE_WORDS + 601, 2)]
)
def test_the_kernel_hashes_as_the_host_does_and_marks_what_words_point_into(
    hash_page, count, pieces
):
    random = np.random.default_rng(count)
    starts = 0x7F00_F000_0000 + (np.arange(64, dtype="<u8") << 27)
    bounds = np.stack([starts, starts + 4096], 1)
    words = random.integers(0, 1 << 64, count, "<u8") * (random.random(count) < 0.9)
    near = np.concatenate([bounds - 1, bounds, bounds[:1] - (1 << 31)]).ravel()
    words[random.integers(0, count, 80)] = random.choice(near, 80)
    words[-1] = bounds[-1, 1] - 1

    # The words are cut into stretches, which lie apart.
    kernel, stretches, expected = Kernel((SOURCES / "scan.ptx").read_text()), [], []
    for number, piece in enumerate(np.array_split(words, pieces)):
        kernel.memory[address := ADDRESS + (number << 20)] = bytearray(piece)
        stretches += len(expected), address, len(piece)
        expected += [hash_page(piece[at:][:PAGE_WORDS]) for at in range(0, len(piece), PAGE_WORDS)]
    kernel.variable("stretches")[: 8 * len(stretches)] = np.array(stretches, "<u8").tobytes()
    kernel.variable("bounds")[: bounds.nbytes] = bounds.tobytes()
    kernel.launch(len(expected), 256, stretch_count=pieces, region_count=len(bounds))
    hashes = np.frombuffer(kernel.variable("hashes"), "<u8")[: len(expected) + 1]
    assert hashes.tolist() == [*expected, 0]
    pointed = ((bounds[:, :1] <= words) & (words < bounds[:, 1:])).any(axis=1)
    assert np.array_equal(np.flatnonzero(kernel.variable("marks")), np.flatnonzero(pointed))


@pytest.mark.parametrize("size", [1, 13, 8191, 8192, 8193, 8 * PAGE_WORDS - 3])
def test_a_short_page_hashes_as_one_filled_with_zeros(hash_page, size):
    page = np.zeros(8 * PAGE_WORDS, "u1")
    page[:size] = np.random.default_rng(size).integers(1, 256, size)
    assert hash_page(page[:size]) == hash_page(page) != hash_page(page[: size - 1])
