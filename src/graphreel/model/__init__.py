"""What the calls built, at any call: graphs, executables, captures, memory. `run.Run` has it all.

Tables are parallel arrays. A call is known by its row, and the state *at* a row is the state after
that call. A lifetime is the rows from its start up to, and without, its stop.
"""
