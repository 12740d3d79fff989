"""Sequential calls of a real diagnostician, beside taking the failures one at a time."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from common import report, rows

from diagevo import answers_equal, extract_answer
from diagevo.method.diagnosis.diagnoser import Diagnoser
from diagevo.method.diagnosis.diagnostician import Diagnostician
from diagevo.method.diagnosis.memory_draft import MemoryDraft
from diagevo.method.diagnosis.waves import WaveDiagnoser
from diagevo.method.memory import Memory
from diagevo.method.protocols import Completion, Prompt, Sampler, Sampling
from diagevo.method.records import Failure, Usage
from diagevo.models.embedding import load_embedder
from diagevo.models.hosting import load_sampler
from diagevo.models.loading import quiet_loading
from diagevo.recipe.reading import load_recipe

FAILURES, NEAR_DUPLICATE = 48, 0.8
RECIPE = load_recipe("smoke", ["runtime.device=cpu"])


class Remembering:
    """Replies are greedy, so the second pass need not sample what the first did."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._replies = sampler, {}

    def sample(self, prompts: Sequence[Prompt], sampling: Sampling, n: int = 1) -> list[list[Completion]]:
        new = [prompt for prompt in prompts if repr(prompt) not in self._replies]
        self._replies.update(zip(map(repr, new), self._sampler.sample(new, sampling), strict=True))
        return [self._replies[repr(prompt)] for prompt in prompts]


def real_failures() -> list[Failure]:
    right, wrong = {}, []
    for row in rows("samples/gsm8k_one_response_per_row.jsonl"):
        if answers_equal(extract_answer(row["response"]) or "", row["answer"]):
            right[row["question"]] = Failure(
                "", row["question"], row["answer"], (), "", row["response"], "construction"
            )
        else:
            wrong.append(row)
    failures = [replace(right[r["question"]], failed_response=r["response"]) for r in wrong if r["question"] in right]
    return random.Random(0).sample(failures, FAILURES)


def main() -> None:
    quiet_loading()
    settings, embedder, failures = RECIPE.diagnostician, load_embedder(RECIPE.embedder, "cpu"), real_failures()
    sampler = Remembering(load_sampler(settings, None, RECIPE.runtime, seed=0, usage=Usage(), label="diagnosis"))
    sequential, lines = {}, []
    for name, kind in (("diagevo", WaveDiagnoser), ("one at a time", Diagnoser)):
        draft = MemoryDraft(Memory(), 1)
        diagnostician = Diagnostician(sampler, settings.prompts, settings.sampling, RECIPE.subject)
        kind(draft, diagnostician, embedder, RECIPE.diagnosis).diagnose(failures)
        # In the baseline's favour, the merge questions about one new node count as one call.
        sequential[name] = diagnostician.batches + (FAILURES - 1 if kind is Diagnoser else 0)
        causes = list(draft.descriptions.values())
        cosines = embedder.cosines(causes, causes)
        repeats = len({j for i, j in combinations(range(len(causes)), 2) if cosines[i][j] > NEAR_DUPLICATE})
        lines.append(
            f"{name}: {sequential[name]} sequential calls, {diagnostician.calls.total()} prompts; {len(causes)} causes "
            f"in {len(draft.nodes)} nodes, {repeats} with a cosine above {NEAR_DUPLICATE} to an earlier one"
        )
    ratio = sequential["one at a time"] / sequential["diagevo"]
    report(f"Diagnosis of {FAILURES} real failures: {ratio:.1f} times fewer sequential calls", *lines)


if __name__ == "__main__":
    main()
