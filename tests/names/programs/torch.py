"""A release of PyTorch that has nothing where the agent looks."""

import driver

__version__ = "9.0"
driver.load_extension()
