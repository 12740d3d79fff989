"""Errors whose message is all that a user needs. The command line prints them without a traceback."""


class DiagevoError(Exception):
    """A run cannot go on. Exit status 1."""


class InputError(DiagevoError):
    """A recipe, argument or file is wrong. Exit status 2."""
