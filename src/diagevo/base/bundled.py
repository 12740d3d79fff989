"""The folders that ship with the package."""

from pathlib import Path

_HERE = Path(__file__).parent.parent


def bundled_folder(name: str) -> Path:
    """Inside the package in a wheel; at the root of the repository in an editable install."""
    return _HERE / name if (_HERE / name).is_dir() else _HERE.parent.parent / name
