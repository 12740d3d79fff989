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
    plugins: dict[str, str] = field(default_factory=dict)  # the copies of those that it runs
    # How much work this attempt has taken over from earlier ones.
    seconds: float = 0.0
    completions: int = 0
    updates: int = 0

    def bind(self) -> None:
        """Note the settings, so that other ones do not throw the work away unasked."""
        write_json(self.folder / _SETTINGS, self.settings | ({"plugins": self.plugins} if self.plugins else {}))

    def release(self) -> None:
        """Let the settings change, after a failure that other ones may mend."""
        (self.folder / _SETTINGS).unlink(missing_ok=True)

    def bound_settings(self) -> dict[str, Any]:
        return {key: value for key, value in self._bound().items() if key != "plugins"}

    def bound_plugins(self) -> dict[str, str]:
        return self._bound().get("plugins", {})

    def _bound(self) -> dict[str, Any]:
        """Return what `bind` has noted, or nothing while there is no work to lose."""
        path = self.folder / _SETTINGS
        return read_json(path) if path.exists() and len(list(self.folder.glob("[!.]*.json"))) > 1 else {}

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
