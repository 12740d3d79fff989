"""What a stage has done so far, so that it can go on from there after a kill. It is deleted with the stage's commit."""

import hashlib
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from diagevo.base.files import read_json, write_json

_SETTINGS = "settings.json"


@dataclass
class Unfinished:
    folder: Path
    settings: dict[str, Any] = field(default_factory=dict)  # of the stage
    inputs: dict[str, str] = field(default_factory=dict)  # the hashes of the files that it reads
    # Of what earlier attempts left, and this one took over.
    seconds: float = 0.0
    completions: int = 0
    updates: int = 0

    def bind(self) -> None:
        """Note the settings, so that other ones do not throw the work away unasked."""
        write_json(self.folder / _SETTINGS, self.settings)

    def release(self) -> None:
        """After a failure that other settings may mend."""
        (self.folder / _SETTINGS).unlink(missing_ok=True)

    def bound_settings(self) -> dict[str, Any]:
        """Empty while there is no work to lose."""
        path = self.folder / _SETTINGS
        return read_json(path) if path.exists() and len(list(self.folder.glob("[!.]*.json"))) > 1 else {}

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
