"""The server at its full size, stopped as a user would stop it."""

import os
import signal
import subprocess
import time

import pytest

from support.running import GRAPHREEL, graphreel, graphreel_json
from support.workloads import command_of

pytestmark = pytest.mark.gpu


def test_a_server_that_is_interrupted_gets_a_quiet_report(tmp_path):
    trace = tmp_path / "server.reel"
    command = [
        *GRAPHREEL,
        "record",
        "-o",
        trace,
        "--",
        *command_of("inference_server.py", tmp_path),
    ]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as server:
        try:
            assert server.stdout.readline().startswith("serving with 2000 graphs")
            time.sleep(1)
            os.killpg(server.pid, signal.SIGINT)
            server.communicate(timeout=60)
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)
    info = graphreel_json("info", trace)
    assert info["graphs"] == 2000 and info["launches"] > 2000 and info["ending"]["requested"], info
    findings = graphreel_json("check", trace)["findings"]
    assert {each["severity"] for each in findings} <= {"note"}, graphreel("check", trace).stdout
