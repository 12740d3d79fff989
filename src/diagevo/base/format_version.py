"""The version of every format that diagevo stores."""

from pathlib import Path

from diagevo.base.errors import InputError

FORMAT_VERSION = 1
RECIPE, MARKER = "recipe.yaml", "run.json"  # in a run directory


class NewerFormatError(InputError):
    """Unlike a damaged file, such a file must never be thrown away and made again."""


def check_version(version: object, path: Path | str) -> None:
    if type(version) is not int or version < 1:
        raise InputError(f"{path} has no valid format_version, so diagevo did not write it.")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade diagevo."
        )
