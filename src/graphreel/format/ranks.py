"""A process's rank in a job, from the variables that its launcher set."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from graphreel.spec.environment import RANK_VARIABLES

MAX_RANKS = 1 << 20

# One launcher often runs inside another, so a rank goes only with its own launcher's count.
_COUNT_VARIABLES = {
    "RANK": "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "SLURM_PROCID": "SLURM_NTASKS",
}


class Rank(NamedTuple):
    number: int
    world_size: int
    """How many ranks the job has, or 0 if the launcher did not say."""
    variable: str
    """The one that holds the number, which tells one launcher from another."""


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,7}", text) and int(text) <= MAX_RANKS else None


def rank_in(environment: Mapping[str, str]) -> Rank | None:
    for name in RANK_VARIABLES:
        if (number := _number(environment.get(name, ""))) is not None:
            world_size = _number(environment.get(_COUNT_VARIABLES.get(name, ""), ""))
            return Rank(number, world_size or 0, name)
    return None
