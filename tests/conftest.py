import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

# A machine may have several releases. A test that needs another one names it.
os.environ.setdefault("GRAPHREEL_HIP", "6.3")

collect_ignore = ["workloads"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (
        Path("/dev/nvidiactl").exists() and shutil.which("nvcc")
    ):
        pytest.skip("needs an NVIDIA GPU and nvcc")
