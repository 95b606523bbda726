"""What a call runs, in a few more words than its label, for lists and pictures."""

from functools import lru_cache

from graphreel.format.array_types import CallRows
from graphreel.format.records import Kernel
from graphreel.format.trace import Trace
from graphreel.model.guesses import elementwise_op
from graphreel.model.kernels import short_name
from graphreel.model.labels import work_labels


@lru_cache(1 << 14)
def kernel_title(kernel: Kernel) -> str:
    """`softmax`, or `elementwise_kernel<add>` for a kernel that serves many ops."""
    op = elementwise_op(kernel)
    return f"{short_name(kernel)}<{op}>" if op else short_name(kernel)


def work_titles(trace: Trace, rows: CallRows) -> list[str]:
    """A kernel's title, or else a kind such as `memcpy`."""
    kernel_ids = trace.calls.at("kernel", rows).tolist()
    titles = {each: kernel_title(trace.definitions.kernels[each]) for each in {*kernel_ids} - {0}}
    return list(map(titles.get, kernel_ids, work_labels(trace, rows)))
