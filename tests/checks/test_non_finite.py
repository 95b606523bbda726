"""What `check`, `info` and `bisect` make of recordings with --trigger from a real GPU."""

import pytest

from support.running import TESTS, graphreel, graphreel_json

TRIGGERED = TESTS / "recorded" / "triggered"


@pytest.mark.parametrize(
    ("name", "found"),
    [("nan", [("non-finite", 70)]), ("fault", [("device-fault", 70)]), ("mask", [])],
)
def test_check_reports_the_launch_that_fired(name, found):
    findings = graphreel_json("check", TRIGGERED / f"{name}.reel")["findings"]
    assert [(each["code"], each["launch"]) for each in findings] == found
    assert all("`graphreel bisect` on this trace" in each["help"] for each in findings)


def test_bisect_names_the_node_with_no_option():
    (found,) = graphreel_json("bisect", TRIGGERED / "nan.reel")["findings"]
    assert (found["code"], found["launch"]) == ("non-finite", 70)
    assert "accumulate<<<" in found["source"]["text"]


def test_info_shows_the_trigger():
    assert (
        "nan,fault: fired by a fault in launch 70"
        in graphreel("info", TRIGGERED / "fault.reel").stdout
    )
