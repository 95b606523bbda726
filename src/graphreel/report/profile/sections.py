"""All sections of a profile."""

from graphreel.analysis.profile.run_profile import profile_run
from graphreel.model.run import Run
from graphreel.report.profile.gpu import gpu_section
from graphreel.report.profile.host import coverage_section, memory_section, recapture_section
from graphreel.report.profile.tables import ProfileSection


def profile_sections(run: Run) -> list[ProfileSection]:
    """The largest cost comes first."""
    profile = run.derived(profile_run)
    sections = [
        gpu_section(run, profile),
        recapture_section(profile),
        coverage_section(profile),
        memory_section(profile),
    ]
    return sorted(filter(None, sections), key=lambda each: -each.share)
