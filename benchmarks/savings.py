"""What the savings of `qwen3-8b-fast` spare and cost, on real responses to questions with known answers.

Usage: python benchmarks/savings.py DATA [FILE]. A FILE keeps the sampled responses.
"""

import json
import random
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from common import report, rows
from scipy.stats import spearmanr

from diagevo import answers_equal
from diagevo.method.candidates import Proposal
from diagevo.method.early_stopping import EarlyStoppingPool
from diagevo.method.partial_votes import expected_p1
from diagevo.method.protocols import Completion
from diagevo.method.records import Target, Usage
from diagevo.method.rewards import uncertainty
from diagevo.recipe.reading import load_recipe

QUESTIONS, SHUFFLES = 480, 10
FAST = load_recipe("qwen3-8b-fast")
SAVINGS = {"min_chance": FAST.voting.min_chance_to_keep, "max_p1_error": FAST.voting.max_p1_error}


def sampled():
    from diagevo.models.hosting import load_sampler

    recipe, chosen = load_recipe("smoke"), random.Random(0).sample(rows("benchmarks/mawps.jsonl"), QUESTIONS)
    sampler = load_sampler(recipe.model, None, recipe.runtime, seed=0, usage=Usage(), label="responses")
    groups = sampler.sample([recipe.solver_prompt(row["input"]) for row in chosen], recipe.solver.sampling, 12)
    return [
        {"answer": str(row["target"]), "responses": [each.text for each in group]}
        for row, group in zip(chosen, groups, strict=True)
    ]


def trial(samples, rng):
    """Shuffle the questions and their responses. As in the paper, the pool is 8,000 / 12,288 of the questions."""
    samples = {
        str(n): row | {"responses": rng.sample(row["responses"], len(row["responses"]))}
        for n, row in enumerate(samples)
    }
    proposals = [
        Proposal(q, Target(("C1",) * (rng.random() < 2 / 3)), "", q) for q in rng.sample(list(samples), len(samples))
    ]
    votes, asked = len(samples["0"]["responses"]), []

    def pool(**options):
        def solve(wanted):
            asked.extend(wanted)
            return [Completion(samples[question]["responses"][number]) for question, number in wanted]

        asked.clear()
        return EarlyStoppingPool(solve, lambda _, t: FAST.filter.rejection(t), votes, stop_by=FAST.filter, **options)

    def accuracy(voted):
        return fmean(answers_equal(c.tally.label, samples[c.proposal.id]["answer"]) for c in voted.candidates if c.kept)

    whole = [ballot.tally.p1 for ballot in pool().measure(list(samples))]
    first_pool = proposals[: len(samples) * 8000 // 12288]
    (paper := pool()).add_until_full(first_pool, len(samples) // 4)
    trained = paper.kept * FAST.solver.completions_per_prompt
    responses = {"paper": votes * (len(samples) + len(first_pool)), "default": votes * len(samples) + len(asked)}

    ballots = pool(**SAVINGS).measure(list(samples))
    scoring, estimated = len(asked), [float(expected_p1(ballot.tally, votes)) for ballot in ballots]

    def reusing(full):
        fast = pool(**SAVINGS)
        for proposal in proposals:
            fast.take_over(proposal, ballots[int(proposal.id)].responses)
        fast.add_until_full(proposals, full)
        return fast

    is_filled, fast_responses = reusing(paper.kept).kept == paper.kept, scoring + len(asked)
    (everything := pool()).add_until_full(proposals, len(samples))
    return {
        **{f"fewer responses than the {name}": 1 - fast_responses / count for name, count in responses.items()},
        **{
            f"  with training's, than the {n}": 1 - (fast_responses + trained) / (c + trained)
            for n, c in responses.items()
        },
        "trials that keep as many questions": is_filled,
        "label accuracy, whole votes": accuracy(everything),
        "label accuracy, with the savings": accuracy(fast := reusing(len(samples))),
        "questions that whole votes keep": everything.kept / len(samples),
        "of those, kept with the savings": fast.kept / everything.kept,
        "rank correlation of the rewards": spearmanr([*map(uncertainty, whole)], [*map(uncertainty, estimated)])[0],
        "bias of p1": fmean(estimated) - fmean(whole),
    }


def main(kept):
    small = json.loads(kept.read_text()) if kept and kept.exists() else sampled()
    if kept:
        kept.write_text(json.dumps(small))
    sets = {
        "SmolLM2-135M on MAWPS, 12 votes": small,
        "Qwen2.5-Math on MATH, 8 votes": rows("samples/math_8_responses.jsonl"),
    }
    for name, samples in sets.items():
        rng, found = random.Random(0), defaultdict(list)
        for _ in range(SHUFFLES):
            for figure, value in trial(samples, rng).items():
                found[figure].append(value)
        report(f"{name}, {len(samples)} questions", *(f"{key}: {fmean(values):.3f}" for key, values in found.items()))


if __name__ == "__main__":
    main(Path(sys.argv[2]) if sys.argv[2:] else None)
