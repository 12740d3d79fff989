"""`memory.json`."""

from pathlib import Path

from pydantic import ValidationError

from diagevo.base.errors import InputError
from diagevo.base.files import read_json, write_json
from diagevo.method.memory import Memory


def write_memory(path: Path, memory: Memory) -> None:
    write_json(path, memory.model_dump(mode="json"))


def read_memory(path: Path) -> Memory:
    try:
        return Memory.model_validate(read_json(path))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "content"
        raise InputError(f"{path} is not a valid memory: {where}: {problem['msg']}") from None
