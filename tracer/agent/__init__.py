"""Runs inside the traced program's Python, to learn the names that its framework knows.

That Python need not have graphreel, so these files import only each other and the standard
library, and keep to Python 3.10. They hold no reference to the program's objects, call none of its
methods, and raise nothing into it. `start.py` is the entry, and each framework has a file.
"""
