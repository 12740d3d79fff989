"""The report's opening: what the solver is bad at, what was done about it, and whether that helped."""

from collections.abc import Sequence
from dataclasses import dataclass

from diagevo.base.console import counted
from diagevo.evaluation.benchmarks import BENCHMARKS
from diagevo.evaluation.comparison import Difference
from diagevo.evaluation.display import points
from diagevo.evaluation.scores import AVERAGES
from diagevo.method.glossary import voter_of
from diagevo.recipe.evaluation import VALIDATION
from diagevo.report.causes import Skill, Story
from diagevo.report.facts import Facts, Round

_CAUSES_IN_OVERVIEW = 12


@dataclass(frozen=True)
class Findings:
    weakness: str
    weakest: list[Skill]
    actions: list[str]
    verdicts: list[str]
    signs: list[str]  # of progress, from the solver's own votes
    stories: list[Story]


def findings(facts: Facts, skills: Sequence[Skill]) -> Findings:
    stories = [story for skill in skills for story in skill.stories]
    return Findings(
        weakness=_weakness(facts, skills, stories),
        weakest=[skill for skill in skills if skill.frequency][:3],
        actions=[*map(_action, facts.rounds), *_waiting(stories)] if facts.rounds else ["No stage is complete yet."],
        verdicts=_verdicts(facts),
        signs=[*_signs(stories), *_best(facts)],
        stories=sorted(stories, key=lambda story: (-story.failures, -story.targeted))[:_CAUSES_IN_OVERVIEW],
    )


def _weakness(facts: Facts, skills: Sequence[Skill], stories: Sequence[Story]) -> str:
    if facts.memory is None:
        return "No failure has been diagnosed yet."
    diagnoses = [facts.diagnosis.stats or {}] if facts.diagnosis else [each.stats("diagnose") for each in facts.rounds]
    failures, diagnosed = (sum(stats.get(key, 0) for stats in diagnoses) for key in ("failures", "diagnosed"))
    basis = f"The diagnostician read {diagnosed:,} of {counted(failures, 'failure')}. " * bool(failures)
    active = sum(story.cause.state == "active" for story in stories)
    if not active:
        return f"{basis}No cause is Active."
    nodes = counted(sum(bool(skill.frequency) for skill in skills), "skill")
    return (
        f"{basis}The memory has {counted(active, 'Active cause')} in {nodes}. These have the highest frequency, which "
        "counts a cause's diagnosed failures only since it last passed:"
    )


def _action(each: Round) -> str:
    """Account for every candidate: written and given ones add up, and so do malformed, dropped and kept ones."""
    written = [row for row in each.rows if row["mode"] != "given"]
    targeted = [row for row in written if row["cause_ids"]]
    causes = {cause_id for row in targeted for cause_id in row["cause_ids"]}
    parts = []
    if "generate" in each.records and (given := len(each.rows) - len(written)):
        chosen = sum(bool(row["cause_ids"]) for row in each.rows) - len(targeted)
        parts.append(
            f"{given:,} of your questions entered the pool" + f", {chosen:,} of them for a cause" * bool(chosen)
        )
    if "generate" in each.records and written:
        targets = (
            f"{len(targeted):,} of them targeting {counted(len(causes), 'cause')}" if targeted else "none targeted"
        )
        parts.append(f"the challenger wrote {counted(len(written), 'candidate')}, {targets}")
    if vote := each.stats("vote"):
        malformed = vote["dropped"].get("malformed", 0)
        others = vote["candidates"] - vote["kept"] - malformed
        parts.append(f"of the pool, {malformed:,} malformed, {others:,} otherwise dropped and {vote['kept']:,} kept")
    if repeats := vote.get("dropped", {}).get("test_question"):
        parts.append(f"{repeats:,} of the dropped ones repeat an evaluation or validation question")
    if variants := vote.get("test_variants"):
        parts.append(f"{variants:,} of the kept ones have the wording of a test question, with other numbers")
    if "teacher" in vote:
        parts.append(f"the teacher labelled {vote['teacher']['labelled']:,} of {vote['teacher']['asked']:,}")
    if labels := vote.get("given_labels"):
        parts.append(f"{labels['right']:,} of {labels['measured']:,} kept labels equal your file's answers")
    if solver := each.stats("train_solver"):
        trained = [row for row in each.rows if row["training"]]
        of_them = f" ({sum(bool(row['cause_ids']) for row in trained):,} targeted)"
        of_them *= any(row["cause_ids"] for row in each.rows)
        questions = counted(len(trained), "question") + of_them if trained else "its curriculum"
        if "supervised" in solver:
            parts.append(
                f"the solver imitated right responses to {counted(solver['supervised']['problems'], 'problem')}"
            )
        if solver["updates"]:
            parts.append(f"the solver trained on {questions} in {counted(len(solver['updates']), 'update')}")
        if each.voter != voter_of(each.number - 1):
            parts.append(f"it started from {each.voter}, because round {each.number - 1} was clearly worse")
    else:
        parts.append("the solver has not trained yet")
    return f"Round {each.number}: {'; '.join(parts)}."


def _waiting(stories: Sequence[Story]) -> list[str]:
    count = sum(story.cause.state == "active" and not story.targeted for story in stories)
    return [f"Active causes that no question has targeted yet: {count:,}."] if count else []


def _verdicts(facts: Facts) -> list[str]:
    if not facts.gains:
        lacking = "The untrained model and a solver have not been scored alike" if facts.scores else "Nothing is scored"
        return [f"Not measured. {lacking}. The command “diagevo eval” adds scores to this page."]
    tasks = facts.scores[facts.shown_round].tasks
    # An average stands for its benchmarks, but must hide neither the user's own task nor one that fell.
    compared = {gain.task for gain in facts.gains}
    averaged = {name for group, names in AVERAGES.items() if f"{group} average" in compared for name in names}
    worse = [gain for gain in facts.gains if gain.b_minus_a.high < 0]
    others = [gain for gain in facts.gains if gain not in worse and gain.task not in averaged]
    others.sort(key=lambda gain: gain.task in BENCHMARKS or gain.task not in tasks)
    verdicts = [_verdict(gain, facts.shown_round, "Better" if worse else "Yes") for gain in (*worse, *others)]
    return verdicts + [f"{name}: {task.training_note}" for name, task in tasks.items() if task.trained_on]


def _verdict(gain: Difference, number: int, for_a_gain: str) -> str:
    change = gain.b_minus_a
    word = for_a_gain if change.low > 0 else "No, it got worse" if change.high < 0 else "No measurable change"
    if gain.task == VALIDATION and change.low > 0:
        word = "Better"  # the round was chosen on these questions, so they cannot say yes
    return (
        f"{word} on {gain.title}: {100 * gain.a:.1f} % untrained and {100 * gain.b:.1f} % after round {number}, "
        f"or {points(change)} on {counted(gain.questions, 'question')}."
    )


def _best(facts: Facts) -> list[str]:
    if not (best := facts.best):
        return []
    stop = f" The stop rule ended the run after round {best.judged_up_to}." * best.has_stopped
    return [f"The best is {best}.{stop}"]


def _signs(stories: Sequence[Story]) -> list[str]:
    if not (tested := [story for story in stories if story.accuracies]):
        return ["No cause has been tested again yet."] if stories else []
    mastered = sum(story.cause.state == "mastered" for story in tested)
    relapsed = sum(story.has_relapsed for story in tested)
    counts = (
        f"Of {counted(len(tested), 'cause')} tested again with new questions: {mastered:,} Mastered, "
        f"{relapsed:,} passed and then failed again, {len(tested) - mastered - relapsed:,} not passed yet."
    )
    if retired := sum(story.cause.state == "retired" for story in stories):
        counts += f" Retired, because their questions were no harder than others: {retired:,}."
    if not any(story.is_by_votes for story in tested):
        return [counts]
    return [
        counts,
        "A cause passes when the responses to its questions agree. They can agree on a wrong answer, or on easier "
        "questions: scores and a label audit tell these apart.",
    ]
