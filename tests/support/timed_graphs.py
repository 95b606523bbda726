"""What must hold of a recording of timed_graphs.cu with --timing."""

from graphreel.model.gpu_times import GpuTimes
from graphreel.model.run import Run


def assert_each_kernel_took_its_argument(trace):
    run = Run(trace)
    times = run.derived(GpuTimes)
    assert times.unmatched == 0
    for launch in set(times.launch.tolist()):
        graph = run.executable(run.launches.executable[launch], run.launches.row[launch])
        rows = graph.all_param_rows()
        kernels = rows[run.calls.at("kernel", rows) != 0]
        assert set(kernels) <= set(times.param_row[times.launch == launch])
    assert set(run.launches.executable[times.launch]) == set(run.launches.executable)
    assert not trace.header.notes
    for row in set(times.param_row[run.calls.at("kernel", times.param_row) != 0].tolist()):
        microseconds = int.from_bytes(run.calls.value("arguments", row)[:4], "little")
        # Another process on the GPU can only make a sample longer.
        assert -2 < times.duration[times.param_row == row].min() / 1000 - microseconds < 10, row
