"""Exceptions are for work that cannot proceed. A mismatch is a verdict, never an exception."""


class GoldenError(Exception):
    """The message names the cause and the next step; the command line prints it and exits with status 2."""


class DamagedError(GoldenError):
    def __init__(self, name: object, problem: str) -> None:
        super().__init__(f"{name} is damaged: {problem}. Restore it from a copy, or record it again.")
        self.name, self.problem = name, problem

    def __reduce__(self) -> tuple[type, tuple[object, str]]:
        return DamagedError, (self.name, self.problem)


class Unsupported(Exception):
    """This call cannot be stored or run here. The message becomes the reason of a `skipped` case."""
