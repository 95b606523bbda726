from graphreel.spec.coverage import coverage_page
from support.running import TESTS


def test_the_coverage_page_is_current():
    page = (TESTS.parent / "docs" / "coverage.md").read_text()
    assert page == coverage_page(), "run: python -m graphreel.spec.coverage > docs/coverage.md"
