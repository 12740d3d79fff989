"""What a small model could gain under greedy decoding, before any run is paid for. It uses only tuning questions.

python benchmarks/headroom.py DATA [MODEL]

Training on votes moves greedy accuracy towards maj@12, so it needs a prompt with which maj@12 is well above the best
greedy accuracy. Only true labels can move it towards pass@12.
"""

import random
import sys
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from common import report, rows, timed

from diagevo.evaluation.display import percent
from diagevo.evaluation.statistics import paired_difference
from diagevo.method.records import Usage
from diagevo.models.hosting import load_sampler
from diagevo.models.loading import quiet_loading
from diagevo.recipe.reading import load_recipe

QUESTIONS, VOTES, TEMPERATURE = 100, 12, 0.7
MODEL = sys.argv[2] if len(sys.argv) > 2 else "HuggingFaceTB/SmolLM2-360M-Instruct"


def measure(title: str, name: str, pairs: Sequence[tuple[str, str]]) -> None:
    recipe = load_recipe(name, [f"model.name={MODEL}", f"solver.temperature={TEMPERATURE}"])
    sampler = load_sampler(recipe.model, None, recipe.runtime, seed=0, usage=Usage(), label=title)
    prompts, sampling, grader = (
        [recipe.solver_prompt(q) for q, _ in pairs],
        recipe.solver.sampling,
        recipe.answers.grader(),
    )
    greedy = [each.text for [each] in sampler.sample(prompts, replace(sampling, temperature=0))]
    groups, seconds = timed(lambda: sampler.sample(prompts, sampling, VOTES))
    right, majority, passes, kept = [], [], [], []
    for (_, answer), text, group in zip(pairs, greedy, groups, strict=True):
        votes = grader.tally([each.text for each in group])
        right.append(grader.agrees(text, answer))
        majority.append(bool(votes.label and grader.equal(votes.label, answer)))
        passes.append(any(grader.agrees(each.text, answer) for each in group))
        kept += [(majority[-1], right[-1])] * (recipe.filter.rejection(votes) is None)
    report(
        f"{title}, with the prompts of {name}",
        f"greedy {fmean(right):.0%}, with an answer {fmean(grader.extract(text) is not None for text in greedy):.0%}",
        f"maj@{VOTES} {fmean(majority):.0%}, minus greedy {percent(paired_difference(right, majority), '+')}",
        f"pass@{VOTES} {fmean(passes):.0%}",
        f"{len(kept)} kept: the label mends greedy on {kept.count((True, False))}, spoils it on "
        f"{kept.count((False, True))}, and is wrong with it on {kept.count((False, False))}",
        f"{seconds / len(pairs):.1f} s for a question's votes",
    )


def main() -> None:
    quiet_loading()
    words = [
        (row["input"], str(row["target"])) for row in random.Random(0).sample(rows("benchmarks/mawps.jsonl"), QUESTIONS)
    ]
    measure("MAWPS as an equation", "cpu-study", words)


if __name__ == "__main__":
    main()
