"""What a small model could gain under greedy decoding, before any run is paid for. It uses only tuning questions.

python benchmarks/headroom.py DATA

Training moves greedy accuracy towards the accuracy of the labels. So it needs labels that beat the best prompt.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from common import mawps_parts, report

from diagevo.tasks.expressions import plausible_majority
from diagevo.method.records import Usage
from diagevo.models.hosting import load_sampler
from diagevo.models.loading import quiet_loading
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.schema import Recipe

NAME = "cpu-expressions"
RECIPE = load_recipe(NAME)
_EXAMPLES = [each.model_dump() for each in RECIPE.solver.prompts.examples]
# A title, with a recipe, a token limit and overrides.
PROMPTS = {
    "The recipe's prompt": (NAME, 32),
    "With 16 tokens": (NAME, 16),
    "With the chat template": (NAME, 32, "model.prompt_format=chat"),
    "With its first 6 examples": (NAME, 32, f"solver.prompts.examples={json.dumps(_EXAMPLES[:6])}"),
    "With its examples reversed": (NAME, 32, f"solver.prompts.examples={json.dumps(_EXAMPLES[::-1])}"),
    "An equation with its result": ("cpu-study", 32),
    "A sentence with its result": ("cpu-demo", 56),
}


def responses(recipe: Recipe, questions: Sequence[str], count: int, **sampling: float) -> list[list[str]]:
    sampler = load_sampler(recipe.model, None, recipe.runtime, seed=0, usage=Usage(), label="headroom")
    settings = replace(recipe.solver.sampling, **sampling)
    groups = sampler.sample([recipe.solver_prompt(each) for each in questions], settings, count)
    return [[each.text for each in group] for group in groups]


def greedy_marks(pairs: Sequence[tuple[str, str]], name: str, tokens: int, *overrides: str) -> list[bool]:
    recipe = load_recipe(name, [f"model.name={RECIPE.model.name}", *overrides])
    texts = responses(recipe, [question for question, _ in pairs], 1, temperature=0, max_tokens=tokens)
    return [recipe.answers.grader().agrees(text, answer) for [text], (_, answer) in zip(texts, pairs, strict=True)]


def measure_labels(pairs: Sequence[tuple[str, str]], greedy: Sequence[bool]) -> None:
    grader, questions = RECIPE.answers.grader(), [question for question, _ in pairs]
    # These are the settings of the figures in docs/results.md. The recipe casts fewer votes.
    votes = list(map(grader.tally, responses(RECIPE, questions, 24, top_p=0.9)))
    rules = {"The majority": [each.label for each in votes]} | {
        f"The plausible majority, with tau {tau}": [
            plausible_majority(question, each, tau) for question, each in zip(questions, votes, strict=True)
        ]
        for tau in (1.0, 1.6)
    }
    for title, labels in rules.items():
        marks = Counter(
            (grader.equal(label, answer), was_right)
            for label, (_, answer), was_right in zip(labels, pairs, greedy, strict=True)
            if label
        )
        report(
            title,
            f"{marks.total()} labels, {(marks[True, True] + marks[True, False]) / marks.total():.0%} right",
            f"it mends greedy on {marks[True, False]}, and spoils it on {marks[False, True]}",
        )


def main() -> None:
    quiet_loading()
    pairs, marks = [(row["input"], str(row["target"])) for row in mawps_parts()[0]], {}
    for title, prompt in PROMPTS.items():
        marks[title] = greedy_marks(pairs, *prompt)
        report(title, f"greedy {fmean(marks[title]):.1%}")
    measure_labels(pairs, marks["The recipe's prompt"])


if __name__ == "__main__":
    main()
