"""Arguments and options that several commands share."""

import re
from collections.abc import Callable
from pathlib import Path

import click
from click.decorators import FC

PATH = click.Path(path_type=Path, readable=False)

trace_argument = click.argument("path", metavar="TRACE", type=PATH)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
output_option = click.option("-o", "--output", type=PATH, metavar="FILE", help="Where to write.")
force_option = click.option("--force", is_flag=True, help="Overwrite the output if it exists.")


def _device(text: str) -> int | str:
    if (word := str(text).strip().lower()) != "soft" and not (word.isdecimal() and len(word) < 5):
        raise ValueError(f"'{text}' is neither a GPU's number nor 'soft'")
    return word if word == "soft" else int(word)


device_option = click.option(
    "--device", type=_device, metavar="N|soft", help="A GPU's number, or the soft GPU."
)
driver_option = click.option(
    "--driver", type=PATH, help="A library with the interface of libcuda or libamdhip64."
)


def hip_option(help: str) -> Callable[[FC], FC]:
    return click.option("--hip", "version", metavar="RELEASE", help=help)


predicted_hip_option = hip_option("Predict for this release of HIP, such as 6.4. [the newest]")
installed_hip_option = hip_option("Use this installed release of HIP, such as 6.4. [the newest]")
kernels_option = click.option(
    "--kernels",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    multiple=True,
    help="Run these kernels instead: source, PTX, a cubin, fatbin, code object or shared library.",
)


def timeout_option(default: float, help: str) -> Callable[[FC], FC]:
    seconds = click.FloatRange(min=0.1)
    return click.option(
        "--timeout", type=seconds, default=default, show_default=True, metavar="SECONDS", help=help
    )


def parse_size(text: str) -> int:
    """Reads `4096`, `64M` or `1.5 GiB`. Units are powers of 1,024."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", text.strip().lower())
    if not match:
        raise ValueError(f"'{text}' is not a size such as 512M or 16G")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def parse_number(text: str) -> int:
    """Reads a number as reports print it, with or without its commas."""
    if not re.fullmatch(r"\d{1,18}", digits := str(text).replace(",", "").strip()):
        raise ValueError(f"'{text}' is not a whole number")
    return int(digits)


def parse_ranges(text: str) -> list[range]:
    """Reads `2,5-7`. Each range includes its end, and counting starts at 1."""
    matches = [
        re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", part.strip()) for part in text.split(",")
    ]
    ranges = [range(int(each[1]), int(each[2] or each[1]) + 1) for each in matches if each]
    if len(ranges) < len(matches) or not all(each and each.start for each in ranges):
        raise ValueError(f"'{text}' is not a list of numbers from 1 up, such as 2,5-7")
    return ranges


def parse_span(text: str) -> tuple[int | None, int | None]:
    """Reads `100-200`, `100-`, `-200` or `150` as the first and last of some call numbers."""
    ends = re.split(r"\.\.|[-:]", text)
    if len(ends) > 2 or not any(end.strip() for end in ends):
        raise ValueError(f"'{text}' is not a range such as 100-200, 100- or 150")
    first, last = (parse_number(end) if end.strip() else None for end in (ends[0], ends[-1]))
    if first is not None and last is not None and first > last:
        raise ValueError(f"'{text}' ends before it begins")
    return first, last
