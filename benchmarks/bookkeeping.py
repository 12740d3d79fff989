"""Everything in a round but the models, at the paper's size and at ten times that.

The models are replaced by tables of real questions and responses, and by a diagnostician that knows the true causes.
"""

import json
import multiprocessing
import random
import re
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import peak_gigabytes, questions, real_responses, report, timed

from diagevo import ChallengerReward, solver_reward
from diagevo.method.candidates import Proposal, p1_by_cause
from diagevo.method.diagnosis.diagnoser import Diagnoser, DiagnosisSettings
from diagevo.method.diagnosis.diagnostician import Diagnostician
from diagevo.method.diagnosis.failures import Attempt, collect_failures
from diagevo.method.diagnosis.memory_draft import MemoryDraft
from diagevo.method.diagnosis.prompts import DiagnosticianPrompts
from diagevo.method.diagnosis.waves import WaveDiagnoser
from diagevo.method.early_stopping import EarlyStoppingPool
from diagevo.method.filtering import Filter
from diagevo.method.memory import Memory
from diagevo.method.protocols import Completion, Prompt, Sampling
from diagevo.method.records import Target
from diagevo.method.targeting import Targeting, describe, draw_target
from diagevo.models.embedding import VectorEmbedder
from diagevo.store import tables

CANDIDATES, FAILURES, CAUSES, UPDATES, BATCH, ATTEMPTS, VOTES, CAUSES_PER_SKILL = (
    8000,
    12_000,
    250,
    6,
    2048,
    24_576,
    12,
    7,
)
LETTERS, DIGITS = str.maketrans("0123456789", "abcdefghij"), str.maketrans("abcdefghij", "0123456789")
PHRASE = re.compile(r"(?:(\w+): )?Mend ([a-j]+) in the way ([a-j]+)")


def phrase(cause: int, wording: int) -> str:
    return f"Mend {cause} in the way {wording} at every step of a solution".translate(LETTERS)


class Oracle:
    """Words every failure differently. Causes of one skill are similar, so they have to be told apart."""

    def __init__(self, causes: int) -> None:
        self._causes, self._rng = causes, random.Random(0)
        self._axes = np.random.default_rng(0).standard_normal((2 * causes, 768), dtype=np.float32)

    def encode(self, texts: list[str]) -> np.ndarray:
        causes = np.array([int(PHRASE.match(text)[2].translate(DIGITS)) for text in texts])
        return self._axes[causes] + 1.2 * self._axes[self._causes + causes // CAUSES_PER_SKILL]

    def sample(self, prompts: Sequence[Prompt], sampling: Sampling, n: int = 1) -> list[list[Completion]]:
        return [[Completion(json.dumps(self._reply(prompt)))] for prompt in prompts]

    def _reply(self, prompt: Prompt) -> dict[str, str | None]:
        fields = prompt.schema["properties"]
        if "cause" in fields:
            return {
                "divergence": "Here.",
                "cause": phrase(self._rng.randrange(self._causes), self._rng.getrandbits(40)),
            }
        (_, cause, _), *shown = PHRASE.findall(prompt.messages[-1]["content"])
        if "duplicate_of" in fields:
            return {"comparison": "Alike.", "duplicate_of": next((name for name, c, _ in shown if c == cause), None)}
        skill = int(cause.translate(DIGITS)) // CAUSES_PER_SKILL * CAUSES_PER_SKILL
        return {"skill": phrase(skill, 0), "node": None} if "skill" in fields else {"merged_label": None}


class Round:
    def __init__(self, scale: int, folder: Path) -> None:
        self.scale, self.folder, self.rng = scale, folder, random.Random(0)
        self.texts, self.groups = questions("gsm8k", "math500", "olympiadbench"), real_responses()

    def question(self, number: int) -> str:
        return f"{self.texts[number % len(self.texts)]} ({number})"

    def response(self, question: str) -> str:
        number = int(question.rpartition("(")[2][:-1])
        return f"{self.rng.random()} {self.rng.choice(self.groups[number % len(self.groups)])}"  # a text of its own

    def challenger(self) -> None:
        reward = ChallengerReward(lambda asked: [[self.response(each) for _ in range(VOTES)] for each in asked])
        for update in range(UPDATES * self.scale):
            reward([f"<question>{self.question(update * BATCH + n)}</question>" for n in range(BATCH)])

    def vote(self) -> None:
        rule = Filter()
        pool = EarlyStoppingPool(
            lambda wanted: [Completion(self.response(question)) for question, _ in wanted],
            lambda _, tally: rule.rejection(tally),
            VOTES,
            stop_by=rule,
        )
        texts = map(self.question, range(CANDIDATES * self.scale))
        pool.add([Proposal(f"q{number}", Target(), text, text) for number, text in enumerate(texts)])
        kept = [candidate for candidate in pool.candidates if candidate.kept]
        tables.write_candidates(self.folder / "candidates", pool.candidates)
        tables.write_curriculum(self.folder / "curriculum", kept, [each.proposal.output for each in kept])

    def solver(self) -> None:
        rows = self.rng.choices(tables.read_table(self.folder / "curriculum").to_pylist(), k=ATTEMPTS * self.scale)
        responses = [self.response(row["question"]) for row in rows]
        rewards = solver_reward(responses, [row["pseudo_label"] for row in rows])
        attempts = (Attempt(row["id"], 1, *rest) for row, *rest in zip(rows, responses, rewards, strict=True))
        tables.write_attempts(self.folder / "attempts", attempts)

    def diagnose(self, kind: type[Diagnoser] = WaveDiagnoser) -> None:
        candidates = tables.read_candidates(self.folder / "candidates")
        failures = self.rng.choices(
            collect_failures(tables.read_attempts(self.folder / "attempts"), candidates), k=FAILURES * self.scale
        )
        oracle, draft = Oracle(CAUSES * self.scale), MemoryDraft(Memory(), 2)
        self.diagnostician = Diagnostician(oracle, DiagnosticianPrompts(), Sampling(1, 0, 1), "mathematics")
        diagnoser = kind(draft, self.diagnostician, VectorEmbedder(oracle.encode), DiagnosisSettings())
        tables.write_diagnoses(self.folder / "diagnoses", diagnoser.diagnose(failures))
        self.memory = draft.commit(p1_by_cause(candidates), 0.7)
        self.memory.save(self.folder / "memory")

    def target(self) -> None:
        count = (CANDIDATES + UPDATES * 256) * self.scale
        describe(self.memory, [draw_target(self.memory, Targeting(), self.rng) for _ in range(count)])


def measure(scale: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = Round(scale, Path(folder))
        seconds = {
            step.__name__: timed(step)[1]
            for step in (work.challenger, work.vote, work.solver, work.diagnose, work.target)
        }
        lines = [", ".join(f"{name} {each:.1f} s" for name, each in seconds.items())]
        title = f"All but the models, at scale {scale}: {sum(seconds.values()):.0f} s, {peak_gigabytes():.1f} GB"
        lines.append(
            f"{len(work.memory.causes):,} causes of {CAUSES * scale:,} in {work.diagnostician.batches:,} batches"
        )
        if scale == 1:
            work.diagnose(Diagnoser)
            lines.append(
                f"one at a time: {len(work.memory.causes):,} causes in {work.diagnostician.calls.total():,} calls"
            )
        report(title, *lines)


if __name__ == "__main__":
    for size in (1, 10):  # each in a new process, for its own peak of memory
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(measure, size).result()
