"""`graphreel info`."""

import os
from pathlib import Path

import click

from graphreel.cli.options import json_option, trace_argument
from graphreel.cli.printing import print_json, print_lines


def _show_job(folder: Path, as_json: bool) -> None:
    from graphreel.analysis.jobs.folder import read_job
    from graphreel.report.job_summary import job_json, job_lines

    job = read_job(folder)
    if as_json:
        print_json(job_json(job))
    else:
        print_lines(job_lines(job))


@click.command("info")
@trace_argument
@json_option
def command(path: Path, as_json: bool) -> None:
    """Show what a trace holds, and how the run ended.

    For a job's folder it shows each process, and the ranks that are damaged or missing.

    \b
    graphreel info run.reel
    graphreel info job/
    """
    from graphreel.report.summary import summarize, summary_json, summary_rows

    if os.path.isdir(path):
        _show_job(path, as_json)
        return
    summary = summarize(path)
    if as_json:
        print_json(summary_json(summary))
        return
    rows = list(summary_rows(summary))
    width = max(len(label) for label, _ in rows)
    print_lines(f"{label:{width}}  {value}" for label, value in rows)
