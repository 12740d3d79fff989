"""The recipe's `publish` and `start` sections."""

import re
from typing import Literal, Self

from pydantic import field_validator, model_validator

from diagevo.method.settings import Count, Settings, Text

_PART = r"\w([\w.-]*\w)?"
_LONGEST_NAME = 96 - len("-challenger")  # the Hub's limit, less the longest suffix


class Publish(Settings):
    repo: Text | None = None
    """`ORG/NAME`, which starts the names of the four repositories (`--repo`). With null, nothing is uploaded."""
    private: bool = True
    """Whether the repositories must be private. With false (`--public`), new ones are public."""
    license: Text | None = None
    """The licence on the cards (`--license`). Null is the base model's, or `unknown` with a warning."""
    weights: Literal["fp32", "bf16", "adapter"] = "fp32"
    """What the released models hold: `fp32`, `bf16` or `adapter` (`--weights`)."""
    tool_results: bool = False
    """Whether releases may hold what your own tools returned, and the labels and causes that come from it."""

    def weights_with(self, lora: object) -> str:
        """A run without LoRA has no adapter, and so releases what it trained: the whole weights."""
        return "fp32" if self.weights == "adapter" and not lora else self.weights

    @field_validator("repo")
    @classmethod
    def _names_repositories(cls, repo: str | None) -> str | None:
        if repo is None:
            return None
        if not re.fullmatch(f"{_PART}/{_PART}", repo, re.ASCII) or "--" in repo or ".." in repo:
            raise ValueError("must be ORG/NAME, in letters, digits and single '-', '_' or '.'")
        if len(repo.partition("/")[2]) > _LONGEST_NAME:
            raise ValueError(f"must have a NAME of at most {_LONGEST_NAME} characters")
        if found := re.search("-(challenger|curriculum|solver|memory)$", repo):
            raise ValueError(f"must not end in {found[0]}: each of the four repositories adds such a suffix to it")
        return repo

    @field_validator("license")
    @classmethod
    def _is_an_identifier(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", name):
            raise ValueError("must be one of the Hub's licence identifiers, such as apache-2.0 or cc-by-4.0")
        return name


StartKind = Literal["run", "memory", "curriculum"]


class Start(Settings):
    """Each source is a release on the Hub, exported folders or a run directory."""

    run: Text | None = None
    """Continue this release or run, from its challenger, solver and memory."""
    memory: Text | None = None
    """Start with the memory of this release, run, diagnosis or file."""
    curriculum: Text | None = None
    """Only train the solver, for one round, on the curriculum of this release, run or file."""
    round: Count | None = None
    """The round of the source to take. Null is its best for `run`, and otherwise its latest."""
    publish_text: bool = False
    """Whether releases may hold what is private in the source, such as the questions of a diagnosis."""

    @property
    def sources(self) -> dict[StartKind, str]:
        named: dict[StartKind, str | None] = {"run": self.run, "memory": self.memory, "curriculum": self.curriculum}
        return {kind: source for kind, source in named.items() if source}

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if len(self.sources) > 1 or (self.round and not self.sources):
            raise ValueError("must set exactly one of start.run, start.memory and start.curriculum")
        return self
