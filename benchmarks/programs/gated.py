"""Runs a script that times its loop, and holds it at the start of the loop until SIGUSR1 comes.

usage: gated.py SCRIPT [ARGUMENT...]
"""

import os
import runpy
import signal
import sys
import time

clock, starts = time.perf_counter, []


def gated(original):
    def read():
        if sys._getframe(1).f_globals["__name__"] != "__main__":
            return original()
        print(
            f"loop took {clock() - starts[0]} s" if starts else f"{os.getpid()} waits", flush=True
        )
        signal.sigwait([signal.SIGUSR1])
        starts.append(clock())
        return original()

    return read


signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
time.time, time.perf_counter = gated(time.time), gated(time.perf_counter)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
