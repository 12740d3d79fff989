"""The report of a run at the paper's size: the time to write it, to open it in Chromium, and to filter it.

python benchmarks/report.py DATA [FOLDER]

The run is made up from real questions and responses. It has Mastered causes, stitched questions, an audit, and a fifth
round that has voted but not trained.
"""

import random
import shutil
import sys
import tempfile
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from common import questions, real_responses, report, timed
from playwright.sync_api import sync_playwright

from diagevo.base.files import sha256, write_json
from diagevo.evaluation.statistics import share
from diagevo.method.candidates import Candidate, Proposal, drop_counts, p1_by_cause
from diagevo.method.diagnosis.failures import Attempt
from diagevo.method.diagnosis.memory_draft import MemoryDraft
from diagevo.method.memory import Evidence, Memory
from diagevo.method.records import Usage
from diagevo.method.targeting import draw_target, epsilon
from diagevo.method.voting import count_votes
from diagevo.recipe.reading import dump_recipe, load_recipe
from diagevo.report.page import write_report
from diagevo.stages import settings_of
from diagevo.store import tables
from diagevo.store.audits import Audit, audit_path, write_audit
from diagevo.store.run_directory import ATTEMPTS, CANDIDATES, CURRICULUM, DIAGNOSES, MEMORY, RunDirectory

RECIPE, CAUSES, NODES = load_recipe("qwen3-8b"), 244, 36


class MadeUpRun:
    def __init__(self, root: Path) -> None:
        self.run, self.rng, self.memory = RunDirectory(root), random.Random(0), Memory()
        self.questions = [text for text in questions("olympiadbench", "minerva_math", "math500") if len(text) > 150]
        self.responses = [text for group in real_responses()[::2] for text in group]
        write_json(root / "run.json", {})
        (root / "recipe.yaml").write_text(dump_recipe(RECIPE), encoding="utf-8")
        for number in range(1, RECIPE.rounds + 1):
            self.round(number)

    def commit(self, number: int, stage: str, **stats: Any) -> None:
        usage = Usage(completions=1000, completion_tokens=self.rng.randrange(10**7, 10**8))
        stats |= {"seconds": self.rng.uniform(600, 3600), "usage": asdict(usage), "warnings": []}
        self.run.commit(number, stage, settings=settings_of(RECIPE, stage), inputs={}, versions={}, stats=stats)

    def updates(self, count: int) -> list[dict[str, float]]:
        return [
            dict.fromkeys(("reward", "kl", "entropy", "no_spread_ratio"), self.rng.random() / 3) for _ in range(count)
        ]

    def candidate(self, number: int, place: int) -> Candidate:
        text, target = (
            f"{self.rng.choice(self.questions)} ({place})",
            draw_target(self.memory, RECIPE.targeting, self.rng),
        )
        name, output = f"r{number:03d}-q{place:05d}", f"<question>{text}</question>"
        if self.rng.random() < 0.05:
            return Candidate(Proposal(name, target, output[:-20], None), "malformed")
        is_easy = bool(target.cause_ids) and int(target.cause_ids[0][1:]) % 2
        rate, label = self.rng.uniform(0.6 * is_easy, 1), str(self.rng.randrange(1000))
        answers = [label if self.rng.random() < rate else rf"\frac{{{self.rng.randrange(6)}}}{{7}}" for _ in range(12)]
        votes = count_votes(answers, str.__eq__)
        responses = tuple(self.rng.choices(self.responses, k=12))
        return Candidate(
            Proposal(name, target, output, text), RECIPE.filter.rejection(votes) or "kept", votes, responses
        )

    def round(self, number: int) -> None:
        self.run.begin(number, "train_challenger")
        self.commit(number, "train_challenger", updates=self.updates(6))
        self.run.begin(number, "generate")
        self.commit(number, "generate", epsilon=epsilon(self.memory, RECIPE.targeting))
        pool = [self.candidate(number, place) for place in range(1, RECIPE.curriculum.candidates + 1)]
        kept, folder = [each for each in pool if each.kept], self.run.begin(number, "vote")
        tables.write_candidates(folder / CANDIDATES, pool)
        tables.write_curriculum(folder / CURRICULUM, kept, [each.proposal.output for each in kept])
        modes = Counter(each.proposal.target.mode for each in pool)
        self.commit(
            number, "vote", candidates=len(pool), kept=len(kept), dropped=drop_counts(pool), candidates_by_mode=modes
        )
        self.audit(number)
        if number < RECIPE.rounds:
            attempts = (
                Attempt(each.proposal.id, place // 256 + 1, text, self.rng.choice([-1, 1]))
                for place, each in enumerate(kept[: RECIPE.full_curriculum])
                for text in each.responses[:8]
            )
            tables.write_attempts(self.run.begin(number, "train_solver") / ATTEMPTS, attempts)
            self.commit(number, "train_solver", updates=self.updates(12))
            self.diagnose(number, pool, kept)

    def audit(self, number: int) -> None:
        agreement = asdict(share([self.rng.random() < 0.85 - number / 50 for _ in range(200)]))
        curriculum = sha256(self.run.path(number, CURRICULUM))
        counts = {
            "questions": 200,
            "undecided": 0,
            "agreement": {"questions": 200, **agreement},
            "by_mode": {},
            "usage": {},
        }
        audit = Audit(round=number, oracle="oracle", curriculum_sha256=curriculum, settings={"responses": 16}, **counts)
        write_audit(audit_path(self.run, number, "oracle"), audit, [])

    def diagnose(self, number: int, pool: list[Candidate], kept: list[Candidate]) -> None:
        draft = MemoryDraft(self.memory, RECIPE.memory.examples_per_round)
        while len(draft.nodes) < NODES:
            draft.add_node(" ".join(self.rng.choice(self.questions).split()[:12]))
        while len(draft.descriptions) < min(CAUSES, 100 + 50 * number):
            draft.add_cause(" ".join(self.rng.choice(self.questions).split()[:15]), self.rng.choice(list(draft.nodes)))
        known = {cause.id for cause in self.memory.causes}
        for name in (name for name in draft.descriptions if name not in known or int(name[1:]) % 4 != 1):
            for each in self.rng.sample(kept, self.rng.randint(2, 80)):
                texts = each.proposal.id, each.proposal.question, each.tally.label, *each.responses[:2], "Here."
                draft.assign(name, Evidence(**dict(zip(Evidence.model_fields, (number, *texts), strict=True))))
        self.memory = draft.commit(p1_by_cause(pool), RECIPE.memory.theta_up)
        self.memory.save((folder := self.run.begin(number, "diagnose")) / MEMORY)
        tables.write_diagnoses(folder / DIAGNOSES, [])
        states, failures = Counter(cause.state for cause in self.memory.causes), 12_000
        self.commit(number, "diagnose", failures=failures, diagnosed=failures, causes=states, nodes=NODES)


def in_browser(page_file: Path) -> list[str]:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def drawn(action: Any) -> float:
            return timed(
                lambda: (action(), page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))"))
            )[1]

        def entered(control: str, value: str) -> float:
            script = "([id, value, kind]) => { byId(id).value = value; byId(id).dispatchEvent(new Event(kind)) }"
            return drawn(lambda: page.evaluate(script, [control, value, "input" if "search" in control else "change"]))

        opening = drawn(lambda: page.goto(page_file.as_uri()))
        charts = timed(lambda: page.wait_for_selector("body.drawn"))[1]
        usable = page.evaluate("performance.getEntriesByType('navigation')[0].loadEventEnd") / 1000
        lines = [
            f"usable after {usable:.1f} s, all charts after {opening + charts:.1f} s",
            page.inner_text("#candidate-matches"),
        ]
        page.locator("#candidate-search").scroll_into_view_if_needed()
        for control, value in (
            ("candidate-search", '"positive integers" prime'),
            ("candidate-fate", "kept"),
            ("candidate-mode", "stitched"),
            ("search", '"common denominator"'),
        ):
            lines.append(f"{control} = {value}: {1000 * entered(control, value):.0f} ms")
        return lines


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(sys.argv[2] if len(sys.argv) > 2 else scratch).absolute()
        if not RunDirectory(root).exists():
            MadeUpRun(root)
        seconds = timed(lambda: write_report([root], root / "report.html"))[1]
        size = (root / "report.html").stat().st_size / 1e6
        report(
            f"The report at the paper's size: {size:.0f} MB, written in {seconds:.1f} s",
            *in_browser(root / "report.html"),
        )


if __name__ == "__main__":
    main()
