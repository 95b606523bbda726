"""The errors that users see as a message and exit code 2."""


class GraphreelError(Exception):
    """graphreel could not do the job. `advice` says what to do next."""

    def __init__(self, message: str, advice: str = "") -> None:
        super().__init__(message, advice)
        self.message = message
        self.advice = advice

    def __str__(self) -> str:
        return "\n  ".join([self.message, *self.advice.splitlines()])


class TraceError(GraphreelError):
    """A file is no trace, or does not hold what it claims."""
