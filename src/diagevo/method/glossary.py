"""What a candidate's mode and fate mean, and what to change when too many meet one fate."""

from typing import NamedTuple

MODE_MEANINGS = {
    "free": "The challenger chose the topic.",
    "single": "The challenger was asked to target one Active cause.",
    "stitched": "The challenger was asked to join an Active cause with a Mastered one.",
    "given": "It is one of your own questions, or your task drew it.",
}
NOT_VOTED = "not_voted"


class Fate(NamedTuple):
    meaning: str
    advice: str = ""  # empty where nothing is wrong


_SIMPLER_PROGRAMS = "ask for simpler programs in challenger.prompts.system, or lower challenger.temperature"
_LOOSER_CHECKS = "lower verification.min_share, or add verification.examples"
FATES = {
    "kept": Fate("It is in the curriculum."),
    "too_easy": Fate(
        "More than filter.p_high of the votes went to the label.", "raise filter.p_high, or choose a harder subject"
    ),
    "too_hard": Fate(
        "Less than filter.p_low of the votes went to the label.",
        "lower filter.p_low or solver.temperature, or choose an easier subject",
    ),
    "ambiguous": Fate(
        "The commonest answer had less than filter.tau times the votes of the next.",
        "lower filter.tau, or raise voting.responses_per_question",
    ),
    "no_answer": Fate(
        "No response had an answer.",
        "raise solver.max_completion_tokens, or add solver.prompts.examples that end in an answer",
    ),
    "malformed": Fate(
        "The challenger's output was not exactly one question in the required form, without an answer.",
        "add challenger.prompts.examples, set challenger.prompts.prefill to '<question>', "
        "raise challenger.max_completion_tokens, or loosen challenger.question_pattern",
    ),
    "duplicate": Fate(
        "It repeats an earlier question of its round, and shares that one's votes.",
        "raise challenger.temperature, or draw more varied problems",
    ),
    "surplus": Fate("The curriculum was full before its turn."),
    "copied_example": Fate(
        "It repeats a format example, or one of your own questions.",
        "raise challenger.temperature, or add challenger.prompts.examples",
    ),
    "test_question": Fate(
        "It repeats an evaluation or validation question.",
        "give other questions, or set curriculum.allow_test_questions for test-time training",
    ),
    "held_out": Fate(
        "It is held out to score the rounds on, or repeats a problem that is.",
        "lower stopping.holdout, or give more problems",
    ),
    "too_long": Fate(
        "Its prompt fills the solver's context.", "lower challenger.max_completion_tokens, or shorten solver.prompts"
    ),
    "no_label": Fate("The labels.rule gave it no label.", "see why labels.rule gives no label"),
    "over_budget": Fate("The teacher's budget was spent before its turn.", "raise teacher.max_questions"),
    "teacher_failed": Fate(
        "A call to the teacher failed, or a reply was cut off or had no answer.",
        "raise teacher.max_completion_tokens, or show it the answer format in teacher.prompts",
    ),
    "teacher_disagreed": Fate("The teacher's replies have different answers.", "lower teacher.temperature"),
    "needs_passage": Fate(
        "It makes no sense without its passage, which the solver would not see in training.",
        "ask for questions that stand alone in documents.challenger_template, or set documents.shown_in_training",
    ),
    "not_in_passage": Fate(
        "Its passage lacks a word of its label, or the question itself has them all.",
        "show short answers in documents.examples, or set documents.answer_in_passage to false",
    ),
    "known": Fate("The solver already answers it without its passage.", "give other documents, or end the run"),
    "no_program": Fate(
        "It does not ask for the value of one call.",
        "add challenger.prompts.examples of a function and its call",
    ),
    "program_failed": Fate("Its program is not Python, or raises an exception.", _SIMPLER_PROGRAMS),
    "unsupported": Fate("Its program needs the system, or a module that the sandbox lacks.", _SIMPLER_PROGRAMS),
    "not_deterministic": Fate("Its program may give another value each time.", _SIMPLER_PROGRAMS),
    "over_limit": Fate("Its program passes a limit of the sandbox.", _SIMPLER_PROGRAMS),
    "no_value": Fate("Its program returns None, or something that is not a literal.", _SIMPLER_PROGRAMS),
    "ill_posed": Fate("It passed the filter, but the solver judged it ill-posed.", _LOOSER_CHECKS),
    "unverified": Fate("It passed the filter, but the solver did not confirm its label.", _LOOSER_CHECKS),
    "contested": Fate(
        "It passed the filter, but on its cause's questions the votes against the label agree with each other.",
        "raise memory.contested_above",
    ),
    NOT_VOTED: Fate("Its round's vote is not complete."),
}
# Why an output is malformed.
FORMAT_FAULTS = {
    "no_block": Fate(
        "It has no <question> tag.",
        "set challenger.prompts.prefill to '<question>', or add challenger.prompts.examples",
    ),
    "several_blocks": Fate("It has several question tags.", "keep '</question>' in challenger.stop"),
    "not_closed": Fate(
        "It has no </question> tag, perhaps because it was cut off.",
        "raise challenger.max_completion_tokens, or add challenger.prompts.examples",
    ),
    "empty": Fate("Its question is empty.", "add challenger.prompts.examples"),
    "has_answer": Fate(
        "It gives an answer.", "forbid that in challenger.prompts.system, or add challenger.prompts.examples"
    ),
    "pattern": Fate("Its question does not match challenger.question_pattern.", "loosen challenger.question_pattern"),
}


def fate(reason: str) -> Fate:
    return FATES.get(reason, Fate("Your filter.rule or task dropped it with this reason.", "loosen filter.rule"))


def voter_of(number: int) -> str:
    """Name the solver of a round, which casts the votes of a later one. A starting memory counts back from 0."""
    if number < 0:
        return "an earlier run's solver"
    return f"the solver of round {number}" if number else "the untrained model"
