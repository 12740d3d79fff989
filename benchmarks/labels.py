"""The yield and the label accuracy of each filter setting on real questions, with and without the checks."""

import random
from collections.abc import Sequence

from common import report, rows

from diagevo.evaluation.statistics import share
from diagevo.method.filtering import Filter
from diagevo.method.records import Usage
from diagevo.method.verification import Verification, Verifier
from diagevo.method.voting import MATH
from diagevo.models.hosting import load_sampler
from diagevo.models.loading import quiet_loading
from diagevo.recipe.reading import load_recipe

QUESTIONS, VOTES = 100, 8
RECIPE = load_recipe("cpu-demo", ["runtime.device=cpu"])
FILTERS = {
    "no filter": Filter(p_low=0, p_high=1, tau=1),
    "window only": Filter(tau=1),
    "tau 1.2": Filter(tau=1.2),
    "tau 1.6 (the paper)": Filter(),
    "tau 2.0": Filter(tau=2),
    "tau 1.6, p_low 0.5": Filter(p_low=0.5),
}


def exchange(user: str, reasoning: str, verdict: str) -> dict[str, str]:
    return {"user": user, "assistant": f'{{"reasoning": "{reasoning}", "verdict": "{verdict}"}}'}


PENS, FIGS = (
    "Mia has 8 pens and loses 3. How many are left?",
    "Zoe fills 2 bags with 7 figs each. How many figs is that?",
)
CHECKS = Verification.model_validate(
    {
        "max_completion_tokens": 64,
        "system": "You check {{subject}} problems.",
        "question_check": "{{question}}\nCan this be solved?",
        "label_check": "{{question}}\nIs the answer {{pseudo_label}}?",
        "examples": {
            "question_check": [
                exchange(f"{PENS}\nCan this be solved?", "Both amounts are given.", "yes"),
                exchange("Ben has 6 plums. How many hats has he?\nCan this be solved?", "No hats are given.", "no"),
                exchange(
                    "Ida has 2 cups and sells 9. How many are left?\nCan this be solved?", "She has too few.", "no"
                ),
                exchange(f"{FIGS}\nCan this be solved?", "All that is needed is given.", "yes"),
            ],
            "label_check": [
                exchange(f"{PENS}\nIs the answer 11?", "8 - 3 = 5, not 11.", "no"),
                exchange(f"{FIGS}\nIs the answer 14?", "2 * 7 = 14.", "yes"),
                exchange("Ben has 6 plums and picks 4. How many has he?\nIs the answer 2?", "6 + 4 = 10, not 2.", "no"),
                exchange(
                    "Ida splits 12 cups into 3 piles. How many are in each?\nIs the answer 4?", "12 / 3 = 4.", "yes"
                ),
            ],
        },
    }
)


def described(right: Sequence[bool]) -> str:
    if not right:
        return "0 kept"
    accuracy = share(list(map(float, right)))
    return f"{len(right)} kept, {accuracy.value:.0%} right ({accuracy.low:.0%} to {accuracy.high:.0%})"


def main() -> None:
    quiet_loading()
    chosen = random.Random(0).sample(rows("benchmarks/mawps.jsonl"), QUESTIONS)
    solver = load_sampler(RECIPE.model, None, RECIPE.runtime, seed=0, usage=Usage(), label="labels")
    prompts = [RECIPE.solver.prompts.build(RECIPE.subject, row["input"]) for row in chosen]
    tallies = [MATH.tally([c.text for c in group]) for group in solver.sample(prompts, RECIPE.solver.sampling, VOTES)]
    voted = [(row, votes) for row, votes in zip(chosen, tallies, strict=True) if votes.label]
    verifier = Verifier(CHECKS, solver, RECIPE.solver.sampling, RECIPE.subject, seed=0)
    reasons = verifier([(row["input"], votes.label) for row, votes in voted])
    right = [MATH.equal(votes.label, str(row["target"])) for row, votes in voted]
    lines = []
    for name, rule in FILTERS.items():
        kept = [place for place, (_, votes) in enumerate(voted) if rule.rejection(votes) is None]
        checked = [right[place] for place in kept if reasons[place] is None]
        lines.append(f"{name}: {described([right[place] for place in kept])}; with the checks {described(checked)}")
    counts = f"{reasons.count('ill_posed')} ill-posed, {reasons.count('unverified')} unverified"
    report(
        f"Labels of {QUESTIONS} MAWPS questions, {VOTES} votes each",
        *lines,
        f"of {len(voted)} with a label: {counts}; {verifier.unusable_replies} replies without a verdict",
    )


if __name__ == "__main__":
    main()
