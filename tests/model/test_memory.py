import numpy as np

from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER
from graphreel.model.node_pointers import nodes_pointing_into
from graphreel.model.pointers import DESTINATION, SOURCE, find_pointers
from support.memory import HEAP, MemoryProgram


def test_one_unmap_frees_every_mapping_in_its_range():
    program = MemoryProgram()
    for page in range(3):
        program.allocate(4096, "map_memory", address=HEAP + 4096 * page)
    unmap = program.call("unmap_memory", address=HEAP, size=8192)
    assert program.run().derived(Allocations).freed.tolist() == [unmap, unmap, NEVER]


def test_a_thread_can_get_the_address_that_another_frees_meanwhile():
    program = MemoryProgram()
    address = program.allocate()
    program.allocate(address=address, thread=1, duration=1600)
    free = program.call("free", address=address)
    assert program.run().derived(Allocations).freed.tolist() == [free, NEVER]


def test_a_pointer_belongs_to_the_block_or_else_to_the_segment():
    program = MemoryProgram()
    segment = program.allocate()
    block = program.block(segment + 512)
    row = program.work(7, block + 8, segment, HEAP - 8)
    found = find_pointers(program.run(), np.array([row]))
    assert (found.arg_offset.tolist(), found.allocation.tolist()) == ([8, 16], [1, 0])


def test_a_strided_copy_is_sure_only_of_its_first_row():
    program = MemoryProgram()
    x, y = program.allocate(), program.allocate()
    row = program.copy(y, x, 16, height=4, source_pitch=16, destination_pitch=64, destination_y=2)
    found = find_pointers(program.run(), np.array([row]))
    listed = list(zip(found.arg_offset, found.address, found.size, strict=True))
    assert listed == [(SOURCE, x, 64), (DESTINATION, y + 128, 16)]


def test_the_nodes_of_an_allocation_are_not_those_of_its_successor():
    program = MemoryProgram()
    address = program.allocate()
    program.executable_of(address)
    program.call("free", address=address)
    program.allocate(address=address)
    program.executable_of(address + 64)
    run = program.run()
    assert [nodes_pointing_into(run, each).tolist() for each in (0, 1)] == [[1], [2]]
