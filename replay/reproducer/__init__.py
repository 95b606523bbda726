"""A trace as a standalone C++ program, written from the same bindings that replay calls."""
