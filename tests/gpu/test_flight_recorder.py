"""--keep with --memory on the real driver: late requests replay from one snapshot, bit for bit."""

import pytest

from graphreel.format.reader import read_trace
from graphreel.format.replayed import read_replayed
from support.fake import record
from support.running import graphreel_json
from support.workloads import command_of

pytestmark = pytest.mark.gpu

REQUESTS, ANSWER_BYTES = 10_000, 1024


@pytest.mark.parametrize("how", ["pageable", "pinned", "nodes", "direct"])
def test_the_last_of_many_requests_replays_bit_for_bit(tmp_path, built, how):
    command = *command_of("requests.cu", built), REQUESTS, how
    done, trace = record(tmp_path, *command, options=["--keep", "4M", "--memory"])
    assert done.returncode == 0 and trace.header.complete, done.stderr
    launches = trace.calls["number"][trace.calls.rows("launch_graph")]
    assert 100 < len(launches) < REQUESTS / 4 and len(trace.definitions.snapshots) == 1
    assert graphreel_json("check", trace.path)["findings"] == []

    result = graphreel_json("replay", trace.path, "--on", "cuda", "-o", tmp_path / "again.reel")
    print(how, done.stderr, {name: result[name] for name in ("compared_bytes", "labels", "skips")})
    assert (result["divergences"], result["differing_bytes"]) == ([], 0), result
    last = read_replayed(read_trace(tmp_path / "again.reel")).comparisons[-1]
    assert last.call >= launches[-1] and last.compared_bytes == ANSWER_BYTES
