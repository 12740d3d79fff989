"""Label accuracy on XQuAD with and without the passage, and the memory of a search through many passages."""

import json
import random
import re
import tempfile
from pathlib import Path
from statistics import fmean

from common import data_file, peak_gigabytes, report, timed

from diagevo.evaluation.display import percent
from diagevo.evaluation.statistics import share
from diagevo.tasks.passages import needs_passage
from diagevo.method.records import Usage
from diagevo.method.voting import count_votes
from diagevo.models.embedding import load_embedder
from diagevo.models.hosting import load_sampler
from diagevo.models.loading import quiet_loading
from diagevo.models.passage_index import nearest_passages
from diagevo.recipe.reading import load_recipe

QUESTIONS, PASSAGES = 100, (25_000, 50_000, 100_000)
RECIPE = load_recipe("cpu-documents", ["runtime.completions_per_sampling_batch=24"])


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold())) - {"a", "an", "the"}


def is_right(label: str | None, gold: str) -> bool:
    """Go by SQuAD's F1 of the words, because "308 points" is as right as "308"."""
    ours, theirs = words(label or ""), words(gold)
    return 2 * len(ours & theirs) >= 0.5 * (len(ours) + len(theirs))


def labels(paragraphs: list[dict]) -> None:
    everything = [
        (each["context"], qa["question"], qa["answers"][0]["text"]) for each in paragraphs for qa in each["qas"]
    ]
    chosen, grader = random.Random(0).sample(everything, QUESTIONS), RECIPE.answers.grader()
    sampler = load_sampler(RECIPE.model, None, RECIPE.runtime, seed=0, usage=Usage(), label="votes")
    lines = [f"needs_passage drops {fmean(needs_passage(text) for _, text, _ in everything):.1%} of all its questions"]
    for name, is_shown in (("with the passage", True), ("without it", False)):
        prompts = [RECIPE.solver_prompt(question, passage if is_shown else None) for passage, question, _ in chosen]
        groups = sampler.sample(prompts, RECIPE.solver.sampling, RECIPE.voting.responses_per_question)
        tallies = [count_votes([grader.extract(each.text) for each in group], grader.equal) for group in groups]
        marks = [is_right(tally.label, gold) for tally, (*_, gold) in zip(tallies, chosen, strict=True)]
        kept = [mark for mark, tally in zip(marks, tallies, strict=True) if not RECIPE.filter.rejection(tally)]
        lines.append(
            f"{name}: {percent(share(marks))} % of the labels are right; "
            f"the filter keeps {len(kept)}, of which {percent(share(kept))} %"
        )
    report(f"{RECIPE.model.name} on {QUESTIONS} XQuAD questions", *lines)


def index(paragraphs: list[dict]) -> None:
    """The passages are short, so that the real embedder takes minutes. A vector's size does not depend on them."""
    embedder, rng = load_embedder(RECIPE.embedder, "cpu"), random.Random(0)
    known = sorted(word for each in paragraphs for word in words(each["context"]) if word.isalpha())
    passages, lines = [" ".join(rng.sample(known, 3)) for _ in range(max(PASSAGES))], []
    with tempfile.TemporaryDirectory() as folder:
        for count in PASSAGES:
            _, seconds = timed(lambda n=count: nearest_passages(known[:250], passages[:n], 20, embedder, Path(folder)))
            disk = sum(file.stat().st_size for file in Path(folder).iterdir())
            lines.append(
                f"{count:,}: peak {peak_gigabytes():.2f} GB, {disk / 1e6:.0f} MB on disk, {seconds:.0f} s more"
            )
    report("Searching passages for 250 causes", *lines)


if __name__ == "__main__":
    quiet_loading()
    articles = json.loads(data_file("xquad.en.json").read_text(encoding="utf-8"))["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    index(paragraphs)  # first, as the peak only rises
    labels(paragraphs)
