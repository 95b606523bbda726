"""A real recording with --timing, in which each kernel spins for as long as its argument says."""

from graphreel.format.gpu_times import GPU_TIMES_BLOBS
from graphreel.format.reader import read_trace
from support.running import TESTS
from support.timed_graphs import assert_each_kernel_took_its_argument


def test_times_from_twins_and_from_cupti_go_to_their_nodes():
    trace = read_trace(TESTS / "recorded" / "timed" / "timed_graphs.reel")
    assert set(GPU_TIMES_BLOBS) <= set(trace.blobs)
    assert_each_kernel_took_its_argument(trace)
