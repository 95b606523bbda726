"""The terminal UI. It opens traces, starts their analyses, and hands the results to the views."""

import gc
import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, TypeVar

from textual import events
from textual.app import App, SystemCommand
from textual.binding import BindingType
from textual.screen import Screen

from graphreel.analysis.checks.runner import check_run
from graphreel.analysis.diff.aligned_runs import AlignedRuns
from graphreel.analysis.jobs.folder import Job, JobProcess
from graphreel.errors import GraphreelError
from graphreel.format.reader import read_trace
from graphreel.format.trace import Trace
from graphreel.model.run import Run
from graphreel.report.diff import diff_summary
from graphreel.tui.background import MOMENT, Background
from graphreel.tui.keys import key
from graphreel.tui.lines import Span, line
from graphreel.tui.links import AtDivergence, ReplayOn, ShowElements
from graphreel.tui.live_trace import LiveTrace
from graphreel.tui.node_values import NodeValues
from graphreel.tui.ranks import rank_choices
from graphreel.tui.replay_task import BACKENDS, ReplayTask
from graphreel.tui.screens.dialog import TypingDialog
from graphreel.tui.screens.divergence import DivergenceView
from graphreel.tui.screens.elements import ElementsDialog
from graphreel.tui.screens.main_screen import MainScreen
from graphreel.tui.screens.picker import Choice, Picker
from graphreel.tui.screens.prompt import Prompt
from graphreel.tui.state import ViewState, compare_calls, compare_values, first_state
from graphreel.tui.themes import DARK, LIGHT, UNCOLOURED

T = TypeVar("T")
_TICK = 0.2
# The findings of a small trace are in the very first paint. A large one is painted first.
_PATIENCE_AT_START = 0.15
_CALLS_CHECKED_AT_ONCE = 10_000


class Viewer(App[GraphreelError], inherit_bindings=False):
    CSS_PATH = "app.tcss"
    TITLE = "graphreel"
    COMMAND_PALETTE_BINDING = "ctrl+shift+p"
    BINDINGS: ClassVar[list[BindingType]] = [key("ctrl+c,ctrl+q", "quit", "quit", "^c")]

    def __init__(
        self, trace: Trace, other: Trace | None = None, job: Job | None = None, light: bool = False
    ) -> None:
        """`job` is the folder that the trace is of."""
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        self.background = Background(self.call_later)
        self.state = first_state(trace, other)
        self.main_screen = MainScreen(has_reference=bool(self.state.reference))
        self._job = job
        self._replay_task: ReplayTask | None = None
        self._live = LiveTrace(self)
        for theme in DARK, LIGHT:
            self.register_theme(theme)
        self.theme = UNCOLOURED if self.no_color else (LIGHT if light else DARK).name
        self.animation_level = "none"

    def get_default_screen(self) -> Screen[None]:
        return self.main_screen

    async def on_mount(self) -> None:
        if len(self.state.run.calls) > _CALLS_CHECKED_AT_ONCE:
            self.background.hold()
            self.main_screen.call_after_refresh(self.background.release)
        self._begin()
        self.set_interval(_TICK, self._tick)
        if self._job and len(self._job.members) + len(self._job.problems) > 1:
            await self.action_pick_rank()

    def on_unmount(self) -> None:
        if self._replay_task:
            self._replay_task.stop()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown) and not event.is_forwarded:
            if self.main_screen.message:
                self.main_screen.message = None
                self.main_screen.update_bars()
            if (
                isinstance(event, events.Key)
                and event.is_printable
                and isinstance(self.screen, TypingDialog)
            ):
                self.screen.type(event.character or "")
                return
        await super().on_event(event)

    def _handle_exception(self, error: Exception) -> None:
        """A column is checked when it is first read, so a trace can turn out bad at any key."""
        if isinstance(error, GraphreelError):
            self.exit(error)
        else:
            super()._handle_exception(error)

    # What views ask for

    def show_message(self, text: str, style: str = "strong") -> None:
        self.main_screen.message = text, style
        self.main_screen.update_bars()

    def _show_error(self, error: GraphreelError) -> None:
        self.show_message(error.message, "error")

    def work(
        self,
        purpose: Hashable,
        work: Callable[[], T],
        then: Callable[[T], None],
        patience: float = MOMENT,
    ) -> None:
        self.background.run(purpose, work, then, self._show_error, patience)

    async def ask(self, title: str, hint: str, answered: Callable[[str], object]) -> None:
        def guarded(text: str) -> None:
            try:
                answered(text)
            except GraphreelError as error:
                self._show_error(error)

        await self.push_screen(Prompt(title, hint, guarded))

    async def offer(self, title: str, choices: Callable[[], tuple[Sequence[Choice], int]]) -> None:
        """`choices` gives the list, and the one to start on."""
        await self.push_screen(picker := Picker(title))
        self.work(Picker, choices, lambda found: picker.offer(*found))

    @property
    def status(self) -> Span:
        header = self.state.trace.header
        if self._replay_task:
            return self._replay_task.progress, "warning"
        if self._live.is_live:
            return ("paused", "warning") if self._live.is_paused else ("● live", "good")
        if not self.state.report and not self.state.check_error:
            return "checking…", "dim"
        return "" if header.complete else "incomplete", "warning"

    # The state

    def update_state(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)
        self.main_screen.view.enter(self.state)
        self.main_screen.update_bars()

    def _begin(self) -> None:
        run, other, path = self.state.run, self.state.other, self.state.trace.path
        members = self._job.members if self._job else []
        label = next(
            (each.label for each in members if each.path == path), path.name if path else ""
        )
        self.main_screen.begin(label, AtDivergence() if self.state.comparing else None)
        if other:
            self._compare(partial(compare_calls, run, other))
        elif reference := self.state.reference:
            self.background.run(
                "comparison",
                partial(compare_values, reference, run),
                lambda comparison: self.update_state(comparison=comparison, comparing=""),
                self._comparison_failed,
            )
        self.background.run(
            "checks",
            partial(check_run, run),
            lambda report: self.update_state(report=report),
            lambda error: self.update_state(
                check_error=f"The checks could not be run: {error.message}"
            ),
            _PATIENCE_AT_START,
        )

    def _tick(self) -> None:
        if self._replay_task:
            self.main_screen.update_bars()
            if isinstance(self.main_screen.view, DivergenceView):
                self.update_state(comparing=self._replay_task.report)
        elif not (self.state.pair or self.state.reference or self.state.comparing):
            self._live.poll()

    def _compare(self, work: Callable[[], AlignedRuns]) -> None:
        def arrived(pair: AlignedRuns) -> None:
            self._replay_task = None
            self.update_state(pair=pair, comparing="")
            if not isinstance(self.main_screen.view, DivergenceView):
                self.show_message(
                    f"{diff_summary(pair.diff).partition(';')[0]}; 4 shows the comparison"
                )

        self.background.run("comparison", work, arrived, self._comparison_failed)

    def _comparison_failed(self, error: GraphreelError) -> None:
        self._replay_task = None
        self.update_state(
            comparing="", comparison_error=(error.message, *error.advice.splitlines())
        )
        self._show_error(error)

    def show_elements(self, wanted: ShowElements) -> None:
        def arrived(values: NodeValues | None) -> None:
            if values:
                self.push_screen(ElementsDialog(values, wanted.node))
            else:
                self.show_message("the trace has no values for this node")

        self.work("elements", partial(self.state.values_at, wanted.row, wanted.node), arrived)

    def replay(self, target: ReplayOn) -> None:
        self.action_cancel_replay()
        self.background.drop(self._live)
        self._replay_task = ReplayTask(self.state.run, target)
        self.update_state(pair=None, comparing=self._replay_task.report, comparison_error=())
        if not isinstance(self.main_screen.view, DivergenceView):
            self.main_screen.go(AtDivergence())
        self._compare(self._replay_task.work)

    def _open(self, member: JobProcess) -> None:
        async def begin(trace: Trace) -> None:
            self.action_cancel_replay()
            self.background.drop_all()
            self.state = ViewState(Run(trace))
            self._live = LiveTrace(self)
            await self.main_screen.clear()
            self._begin()
            gc.collect()  # a run's parts refer to each other

        self.work(
            "opening", partial(read_trace, member.path), lambda trace: self.call_next(begin, trace)
        )

    # Keys

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        possible = {
            "cancel_replay": self._replay_task is not None,
            "pick_backend": not self.state.reference,
            "pick_rank": self._job is not None,
            "toggle_following": self._live.is_live,
            "switch_theme": not self.no_color,
        }
        return possible.get(action, True)

    async def action_pick_backend(self) -> None:
        choices = [
            Choice(line(text), partial(self.replay, target)) for text, target in BACKENDS.items()
        ]
        await self.offer("Replay on", lambda: (choices, 0))

    def action_cancel_replay(self) -> None:
        if self._replay_task:
            self._replay_task.cancel()
            self._replay_task = None
            self.background.drop("comparison")
            self.update_state(comparing="")
            self.show_message("the replay was cancelled")

    async def action_pick_rank(self) -> None:
        job = self._job
        assert job
        await self.offer(
            f"The processes in {job.folder}",
            partial(rank_choices, job, self.state.trace.path, self._open),
        )

    def action_toggle_following(self) -> None:
        self._live.is_paused = not self._live.is_paused
        self.main_screen.update_bars()

    def action_switch_theme(self) -> None:
        self.theme = (LIGHT if self.current_theme.dark else DARK).name

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        """Every key that works here, by what it does."""
        for title, bindings in self.main_screen.key_sections().items():
            for each in bindings if title != "In every list" else ():
                name = each.key.partition(",")[0]
                if name in self.main_screen.active_bindings and name != "ctrl+p":
                    meaning = each.tooltip[0].upper() + each.tooltip[1:]
                    yield SystemCommand(
                        meaning, f"key: {each.key_display}", partial(self.simulate_key, name)
                    )
        if not self.no_color:
            yield SystemCommand("Pick a theme", "any of Textual's", self.action_change_theme)
