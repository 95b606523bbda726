"""Work on long arrays in several threads. NumPy and zstd release the GIL."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_THREADS = min(4, os.cpu_count() or 1)


def map_in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    items = list(items)
    if len(items) < 2:
        return [*map(function, items)]
    with ThreadPoolExecutor(_THREADS) as pool:
        return [*pool.map(function, items)]
