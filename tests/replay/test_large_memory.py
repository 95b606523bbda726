"""Memory that is large enough to be scanned on the device, over many launches."""

import struct

import numpy as np
import pytest

from graphreel.format import writer
from graphreel.format.reader import read_trace
from graphreel.format.records import PAGE_SIZE, PAGES_PER_BLOB, Region
from graphreel.format.trace import Pages
from graphreel.replay.replaying import replay_trace
from graphreel.replay.worker.page_pipeline import split_region
from support.fake import compile_c
from support.replaying import ProgramWithMemory
from support.running import TESTS
from support.valued import BASE, LAYOUT

# All three buffers are too small to be worth scanning, but not for so many launches.
FLOATS = (1 << 20) + 64
# The first two share a chunk of 1 KiB. The third is far away, and does not start at a page.
ADDRESSES = BASE, BASE + 4 * FLOATS, BASE + (1 << 30) + 512
LAUNCHES, SPOILED = 12, 7


@pytest.fixture(scope="module")
def scanning_driver(tmp_path_factory):
    source = TESTS / "bisect" / "programs" / "stepping_driver.c"
    output = tmp_path_factory.mktemp("driver") / "scanning.so"
    return compile_c(source, output, "-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-lm")


class SharedPages(ProgramWithMemory):
    """Stores equal pages once, as the recorder does."""

    def __init__(self):
        super().__init__()
        self._numbers = {}

    def listed(self, values):
        content = values.tobytes()
        pages = [content[at : at + PAGE_SIZE] for at in range(0, len(content), PAGE_SIZE)]
        for page in pages:
            if page not in self._numbers:
                self._numbers[page] = self._paged(page)
        return b"".join(self._numbers[page] for page in pages)


def random_launches():
    """Each doubles a float from one buffer into another. The host writes between the launches."""
    program, chance = SharedPages(), np.random.default_rng(3)
    program.blobs["image/1"] = b"scale"
    buffers = [np.full(FLOATS, 1 + index, "f4") for index in range(3)]
    indices = [0, FLOATS - 1, PAGE_SIZE // 4 - 1, PAGE_SIZE // 4, FLOATS // 2]
    for launch in range(LAUNCHES):
        (source, out), (read, written) = chance.permutation(3)[:2], chance.choice(indices, 2)
        # An output that is set back must be restored, though its recorded page is the same.
        buffers[out][indices] = 1 + out
        buffers[source][read] += launch
        pointers = ADDRESSES[source] + 4 * read, 0, ADDRESSES[out] + 4 * written
        arguments, graph = struct.pack("<3Qfi", *pointers, 2, 1), program.graph()
        program.add(graph, "scale", kernel=program.kernel("scale", LAYOUT), arguments=arguments)
        before = {each: program.listed(buffers[each]) for each in sorted((source, out))}
        buffers[out][written] = 2 * buffers[source][read]
        if launch == SPOILED:
            buffers[source][FLOATS // 3] = -buffers[source][FLOATS // 3]
        regions = [
            Region(ADDRESSES[each], 4 * FLOATS, listed, program.listed(buffers[each]))
            for each, listed in before.items()
        ]
        program.launch_with(program.instantiate(graph), *regions)
    return program.build()


def test_only_changed_pages_move_and_one_wrong_byte_is_found(
    scanning_driver, tmp_path, monkeypatch
):
    monkeypatch.setenv("FAKE_TRANSFER_LOG", str(log := tmp_path / "transfers"))
    trace = random_launches()
    diff = replay_trace(trace, driver=scanning_driver).diff
    assert [each.call for each in diff.divergences] == [trace.definitions.snapshots[SPOILED].call]
    assert (diff.compared_bytes, diff.differing_bytes) == (LAUNCHES * 2 * 4 * FLOATS, 1)
    assert sum(map(int, log.read_text().split())) < diff.compared_bytes / 2


def test_a_large_trace_is_stored_for_speed_and_reads_the_same(tmp_path, monkeypatch):
    program = ProgramWithMemory()
    content = np.random.default_rng(0).integers(16, size=PAGES_PER_BLOB * PAGE_SIZE, dtype="u1")
    region = program.region(BASE, content.tobytes(), b"")
    program.launch_with(program.instantiate(program.graph()), region)
    writer.write_trace(program.build(), small := tmp_path / "small.reel")
    monkeypatch.setattr(writer, "_MOST_SMALL_PAGE_BLOBS", 0)
    writer.write_trace(program.build(), large := tmp_path / "large.reel")
    assert small.stat().st_size < 0.6 * len(content) < large.stat().st_size
    assert (Pages(read_trace(large)).read(np.frombuffer(region.before, "<u4")) == content).all()


@pytest.mark.parametrize("first_number", [1, 7])
def test_parts_follow_the_stored_groups_and_give_the_recorded_bytes(tmp_path, first_number):
    program = ProgramWithMemory()
    content = np.random.default_rng(0).bytes(3 * PAGES_PER_BLOB * PAGE_SIZE)
    region = program.region(BASE, content, b"")
    writer.write_trace(program.build(), path := tmp_path / "run.reel")
    numbers, pages = np.frombuffer(region.before, "<u4"), Pages(read_trace(path))
    parts = [*split_region(region, numbers, numbers >= first_number)]
    assert [int(each.page_numbers[0]) for each in parts] == [first_number, 65, 129]
    out = np.zeros(PAGES_PER_BLOB * PAGE_SIZE, "u1")
    read = b"".join(pages.read(each.page_numbers, out).tobytes() for each in parts)
    assert read == content[(first_number - 1) * PAGE_SIZE :]
