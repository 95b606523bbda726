"""Which exporter makes each format, and where it writes. Heavy imports wait until needed."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from graphreel.cli.printing import print_status
from graphreel.cli.progress import progress
from graphreel.errors import GraphreelError
from graphreel.files import check_output, output_file, unused_name
from graphreel.text import counted

if TYPE_CHECKING:
    from graphreel.model.run import Run
    from graphreel.replay.reproducer.verifying import Verification

ShowProgress = Callable[[int, int], None]


@dataclass(frozen=True)
class ExportRequest:
    path: Path
    to: str
    output: Path | None = None
    force: bool = False
    graph: int | None = None
    update: int | str | None = None
    tables: tuple[str, ...] = ()
    verify: bool = False
    timeout: float = 60

    @property
    def to_stdout(self) -> bool:
        return self.output == Path("-")


@dataclass(frozen=True)
class ExportResult:
    output: str
    format: str
    summary: str
    caveats: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """The ranks that are damaged or missing."""
    verification: "Verification | None" = None


def _target(request: ExportRequest, suffix: str | None = None, end: str = "") -> Path:
    suffix = FORMATS[request.to].suffixes[0] if suffix is None else suffix
    stem = request.path.resolve().name if request.path.is_dir() else request.path.stem
    return request.output or unused_name(Path(f"{stem}{end}"), suffix)


def _file_target(request: ExportRequest, end: str = "") -> Path:
    output = _target(request, end=end)
    if not request.to_stdout:
        check_output(output, request.force, [request.path])
    return output


def _opened(request: ExportRequest, output: Path) -> AbstractContextManager[BinaryIO]:
    return (
        nullcontext(sys.stdout.buffer) if request.to_stdout else output_file(output, request.force)
    )


def _write(request: ExportRequest, output: Path, text: str) -> None:
    with _opened(request, output) as file:
        file.write(text.encode())


def _run(request: ExportRequest) -> "Run":
    from graphreel.format.reader import read_trace
    from graphreel.model.run import Run

    if request.path.is_dir():
        raise GraphreelError(
            f"--to {request.to} takes one trace, and {request.path} is a folder",
            "Name one of the traces in it.",
        )
    return Run(read_trace(request.path))


def _reproducer(request: ExportRequest, show: ShowProgress) -> ExportResult:
    from graphreel.replay.reproducer.program import write_reproducer
    from graphreel.replay.reproducer.verifying import verify
    from graphreel.spec import VENDORS

    run = _run(request)
    vendor = next((each for each in VENDORS if each == request.to), run.vendor)
    output = _file_target(request, f"-{vendor}")
    made = write_reproducer(run.trace, vendor, "repro.cpp" if request.to_stdout else output.name)
    _write(request, output, made.source)
    summary = f"{counted(made.calls, 'call')}; build it with `{made.build_line}`"
    done = ExportResult(str(output), vendor, summary, made.caveats)
    try:
        verified = verify(made, request.timeout, print_status) if request.verify else None
    except GraphreelError as error:
        raise GraphreelError(
            f"wrote {output}, but cannot verify it: {error.message}", error.advice
        ) from error
    return replace(done, verification=verified)


def _picture(request: ExportRequest, show: ShowProgress) -> ExportResult:
    from graphreel.analysis.trimming.reduce_targets import find_refusal
    from graphreel.analysis.updates.selection import select_updates
    from graphreel.report.export import dot, drawing, mermaid

    run, output = _run(request), _file_target(request)
    if request.update is None:
        drawn = drawing.graph_diagram(run, request.graph)
    elif isinstance(request.update, str):
        drawn = drawing.update_diagram(run, find_refusal(run))
    else:
        (row,) = run.executables.updates[select_updates(run, call=request.update)]
        drawn = drawing.update_diagram(run, int(row))
    text = {"dot": dot.dot_text, "svg": dot.svg_text, "mermaid": mermaid.mermaid_text}[request.to](
        drawn
    )
    _write(request, output, text)
    is_large = len(drawn.arrows) > mermaid.MOST_EDGES or len(text) > mermaid.MOST_CHARACTERS
    caveats = []
    if request.to == "mermaid" and is_large:
        caveats.append("most sites refuse a Mermaid diagram this large: try --to svg")
    return ExportResult(str(output), request.to, drawn.title[0], caveats)


def _timeline(request: ExportRequest, show: ShowProgress) -> ExportResult:
    from graphreel.analysis.jobs.folder import each_process, read_job
    from graphreel.report.export.timeline import TimelineWriter

    output, problems, calls = _file_target(request), [], 0
    job = read_job(request.path) if request.path.is_dir() else None
    with _opened(request, output) as file:
        if job:
            writer = TimelineWriter(file, min(each.header.started for each in job.members))
            problems += job.problems
            for member, _ in each_process(
                job.members,
                lambda each: writer.add(_run(replace(request, path=each.path)), each.label),
                problems,
                show,
            ):
                calls += member.header.totals.calls
        else:
            run = _run(request)
            writer, calls = TimelineWriter(file, run.trace.header.started), len(run.calls)
            writer.add(run)
        writer.close()
    summary = f"{counted(calls, 'call')}; open it at ui.perfetto.dev"
    return ExportResult(
        str(output), request.to, summary, problems=[each.message for each in problems]
    )


def _tables(request: ExportRequest, show: ShowProgress) -> ExportResult:
    from graphreel.analysis.jobs.folder import read_job
    from graphreel.report.export import tables

    kind: tables.TableFormat = "csv" if request.to == "csv" else "parquet"
    names, output, problems = tables.table_names(request.tables), request.output, []
    is_file = request.to_stdout or bool(output and output.suffix.lower() == f".{kind}")
    if request.path.is_dir():
        if request.to_stdout:
            raise GraphreelError("a job's tables are a folder", "Name it with -o.")
        output = _target(request, "", f"-{kind}")
        problems = tables.write_job_tables(
            read_job(request.path), names, output, kind, request.force, show
        )
    elif is_file or (len(names) == 1 and not output):
        if not request.tables:
            names = [output.stem if output and output.stem in names else "calls"]
        if len(names) > 1:
            raise GraphreelError(f"{output} can hold only one table", "Name a folder with -o.")
        run, output = _run(request), _file_target(request, f"-{names[0]}")
        with _opened(request, output) as file:
            tables.write_one_table(run, names[0], file, kind)
    else:
        output = _target(request, "", f"-{kind}")
        tables.write_tables(_run(request), names, output, kind, request.force)
    return ExportResult(
        str(output), kind, ", ".join(names), problems=[each.message for each in problems]
    )


def _findings(request: ExportRequest, show: ShowProgress) -> ExportResult:
    from graphreel import api
    from graphreel.analysis.jobs.folder import read_whole_run
    from graphreel.analysis.jobs.job_check import JobReport
    from graphreel.report.export.markdown import markdown_text
    from graphreel.report.export.sarif import sarif_text
    from graphreel.report.findings import summary

    output = _file_target(request)
    report = api.check(request.path, progress=show)
    run = report if isinstance(report, JobReport) else read_whole_run(request.path)
    headers, problems = [member.header for member in run.members], report.lost
    if request.to == "sarif":
        _write(request, output, sarif_text(report, headers, request.path, problems))
    else:
        _write(request, output, markdown_text(report, headers, problems))
    return ExportResult(str(output), request.to, summary(report), problems=problems)


class ExportFormat(NamedTuple):
    exporter: Callable[[ExportRequest, ShowProgress], ExportResult]
    suffixes: tuple[str, ...]
    """The first is that of a default name."""
    options: tuple[str, ...] = ()


_DRAWN = "graph", "update"
FORMATS = {
    "cpp": ExportFormat(_reproducer, (".cpp", ".cc", ".cxx"), ("verify",)),
    "cuda": ExportFormat(_reproducer, (".cpp", ".cu"), ("verify",)),
    "hip": ExportFormat(_reproducer, (".cpp", ".hip"), ("verify",)),
    "dot": ExportFormat(_picture, (".dot", ".gv"), _DRAWN),
    "svg": ExportFormat(_picture, (".svg",), _DRAWN),
    "mermaid": ExportFormat(_picture, (".mmd", ".mermaid"), _DRAWN),
    "perfetto": ExportFormat(_timeline, (".json",)),
    "parquet": ExportFormat(_tables, (".parquet",), ("tables",)),
    "csv": ExportFormat(_tables, (".csv",), ("tables",)),
    "markdown": ExportFormat(_findings, (".md", ".markdown")),
    "sarif": ExportFormat(_findings, (".sarif",)),
}


def format_of(named: str | None, output: Path | None) -> str:
    suffix = Path(output.name.lower().replace(".sarif.json", ".sarif")).suffix if output else ""
    if found := named or next((to for to, each in FORMATS.items() if suffix in each.suffixes), ""):
        return found
    cause = f"the name {output} does not tell the format" if output else "no format was given"
    raise GraphreelError(cause, f"Pass --to with one of: {', '.join(FORMATS)}.")


def export(request: ExportRequest) -> ExportResult:
    for option in "graph", "update", "tables", "verify":
        is_given = getattr(request, option) != getattr(ExportRequest, option)
        if is_given and option not in FORMATS[request.to].options:
            formats = ", ".join(to for to, each in FORMATS.items() if option in each.options)
            raise GraphreelError(
                f"--{option.removesuffix('s')} is not for {request.to}, only for {formats}",
                "To export a part of a trace, cut it with `graphreel trim` first.",
            )
    if request.graph is not None and request.update is not None:
        raise GraphreelError("a picture shows either --graph or --update")
    with progress("exporting") as show:
        return FORMATS[request.to].exporter(request, show)
