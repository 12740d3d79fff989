"""What a stage has done so far, so that it can go on from there after a kill. It is deleted with the stage's commit."""

import hashlib
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Unfinished:
    folder: Path
    settings: dict[str, Any] = field(default_factory=dict)  # of the stage
    inputs: dict[str, str] = field(default_factory=dict)  # the hashes of the files that it reads
    # Of what earlier attempts left, and this one took over.
    seconds: float = 0.0
    completions: int = 0
    updates: int = 0

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
