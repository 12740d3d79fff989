"""Errors whose message is all that a user needs. The command line prints them without a traceback."""

from collections.abc import Iterator


class DiagevoError(Exception):
    """A run cannot go on. Exit status 1."""


class InputError(DiagevoError):
    """A recipe, argument or file is wrong. Exit status 2."""


class SettingsError(DiagevoError):
    """A stage failed in a way that other settings can mend."""


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and each that led to it."""
    for _ in range(20):  # a chain can loop
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__
