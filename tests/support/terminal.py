"""A program in a pseudo-terminal."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
import time


class Terminal:
    def __init__(self, command, size=(80, 24), **environment):
        self._ours, self.theirs = pty.openpty()
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
        self.modes = termios.tcgetattr(self.theirs)
        self.output = b""
        base = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "NO_COLOR")}
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=base | {"TERM": "xterm-256color", "COLORTERM": "truecolor"} | environment,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs),
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        os.close(self.theirs)

    def read(self, seconds):
        """Whether anything came."""
        if ready := select.select([self._ours], [], [], seconds)[0]:
            self.output += os.read(self._ours, 1 << 20)
        return bool(ready)

    def send(self, keys):
        """Forgets the output so far."""
        self.output = b""
        os.write(self._ours, keys.encode())

    def wait_for(self, text, seconds=60):
        deadline = time.monotonic() + seconds
        while text.encode() not in self.output:
            is_alive = self.read(0.05) or self.process.poll() is None
            assert is_alive and time.monotonic() < deadline, f"no {text!r} in {self.output[-2000:]}"

    def finish(self):
        while self.read(0.05) or self.process.poll() is None:
            pass
        return self.process.returncode
