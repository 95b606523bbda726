"""Finds the files that running processes' stacks name, for `ProgramFiles` to hold."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.format.container import map_file
from graphreel.format.journal.definitions import (
    BinaryDefinition,
    JournalDefinitions,
    PythonStackDefinition,
)
from graphreel.format.user_code import python_frames
from graphreel.tracer.program_files import ProgramFiles


class FileCollector:
    def __init__(self, files: ProgramFiles) -> None:
        self._files = files
        self._definitions: dict[Path, JournalDefinitions] = {}
        self._seen_sources: set[Path] = set()

    def collect(self, journals: Iterable[Path]) -> None:
        """Reads what is new in each journal, and forgets the journals that are not named."""
        known = self._definitions
        self._definitions = {path: known.get(path) or JournalDefinitions() for path in journals}
        for path, definitions in self._definitions.items():
            with suppress(GraphreelError):
                definitions.extend(map_file(path))
                self._hold_files(definitions)

    def _hold_files(self, definitions: JournalDefinitions) -> None:
        folder = Path("/", definitions.process.directory)
        for binary in definitions.take_new(BinaryDefinition):
            self._files.hold_binary(folder / binary.path)
        stacks = definitions.take_new(PythonStackDefinition)
        own = {frame.file for stack in stacks for frame in python_frames(stack.frames) if frame.own}
        for path in {folder / file for file in own} - self._seen_sources:
            self._seen_sources.add(path)
            self._files.hold_source(path)
        definitions.discard_unread()
