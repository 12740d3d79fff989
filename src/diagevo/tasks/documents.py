"""Questions that the challenger writes from a passage of the user's documents."""

import random
import re
from collections.abc import Iterable, Sequence

from diagevo.method.problem import Problem
from diagevo.method.prompts import QUESTION_CLOSE, QUESTION_OPEN, ChallengerPrompts, conversation, fill
from diagevo.method.protocols import Prompt
from diagevo.tasks.grading.text import plain
from diagevo.tasks.settings import PassageExample
from diagevo.tasks.task import Task

_TEXT = r"(?:passage|text|paragraph|article|document|excerpt|extract|context|reading|section|chapter|author|narrator)s?"
_WORK = r"(?:report|study|paper|survey|memo|manual|essay|speaker|writer|researcher|source|policy|notes)s?"
# What follows may name it, as in "the paper On Liberty", "the author of Emma" and "the text editor Vim".
_ALONE = (
    r"\b(?!-| (?:of|by|that|which|titled|called|editors?|files?|formats?|messages?|windows?|cards?|mills?|industry"
    r"|code|glasses|lamps?|rooms?|menus?|box(?:es)?|types?|(?-i:[A-Z]\w+)|\d{4})\b| [\"'\u201c])"
)
_POINTS_AT_THE_TEXT = re.compile(
    r"\b(?:th(?:e|is|ese|at)|above|given|following|provided) (?:(?:given|above|provided|first|last) )?"
    rf"{_TEXT}{_ALONE}"
    rf"|\b(?:this|(?:according to|based on|in|of|from|by|does|did|do) the) {_WORK}{_ALONE}"
    rf"|\b(?:in|from|to|on) (?:{_TEXT} \d|(?:table|figure) \d|the (?:story|table|figure|information)\b(?! of\b))"
    r"|\b(?:(?:mentioned|described|listed|discussed|stated|shown|given) (?:above|below|here|earlier|before)"
    r"|(?:is|are|was|were) (?:not |also )?(?:mentioned|discussed|listed)(?! (?:in|by|as|on)\b)|aforementioned)\b",
    re.IGNORECASE,
)
_PERSONS = {"he", "she", "his", "her", "him"}
_OTHERS = {"it", "its", "they", "their", "them", "this", "these", "those"}
_EMPTY_IT = re.compile(  # it stands for nothing, as in "it rains" and "is it safe to"
    r"\bit (?:(?:usually|often|ever|so|too|not|always) )?(?:takes?|took|called|mean|to|(?:rain|snow)(?:s|ed|ing)?"
    r"|(?:\w+(?:ble|al|ous|ant|ful|ary|cult)|safe|hard|easy|best|better|true|common|costs?) (?:to|that|for)"
    r"|from .+ to|(?:get )?(?:hot|cold|warm|dark|windy)(?:e?r|e?st)? (?:in|at|on)|possible)\b|(?<=\btime is )it\b",
    re.IGNORECASE,
)
_INTRODUCES = {"a", "an", "who", "which"}
_WORD = re.compile(r"[^\W_]+")
_ARTICLES = {"a", "an", "the"}


class FromDocuments(Task):
    def challenger_prompt(
        self,
        prompts: ChallengerPrompts,
        rng: random.Random,
        target: Sequence[str],
        examples: Iterable[str],
        passage: str | None,
    ) -> Prompt:
        """Add the passage to the prompt that the challenger gets without one."""
        subject, settings = self.task_settings.subject, self.task_settings.passages
        if passage and settings.questions_per_reply > 1:  # replies with one question would speak against a list
            prompts = prompts.model_copy(update={"examples": []})
        without = super().challenger_prompt(prompts, rng, target, examples, passage)
        if not passage:
            return without

        def asking(request: str, passage: str) -> str:
            return fill(settings.challenger_template, subject=subject, request=request, passage=passage)

        *before, request = without.messages
        shown = settings.examples
        if prompts.examples_per_prompt is not None:
            shown = rng.sample(shown, min(prompts.examples_per_prompt, len(shown)))
        turns = [(asking(prompts.request(subject), each.passage), self._reply_in(each)) for each in shown]
        return Prompt([*before, *conversation("", turns, asking(request["content"], passage))], prompts.prefill)

    def _reply_in(self, example: PassageExample) -> str:
        """In a list, each question has its answer, so that the next one can go on to another fact."""
        if (most := self.task_settings.passages.questions_per_reply) == 1:
            return QUESTION_OPEN + example.question + QUESTION_CLOSE
        pairs = example.quiz[:most] or [example]
        return "\n".join(f"{QUESTION_OPEN}{each.question}{QUESTION_CLOSE} {each.response}" for each in pairs)

    def fault_of(self, problem: Problem) -> str | None:
        if self.hides_passage(problem) and needs_passage(problem.question):
            return "needs_passage"
        if problem.passage and problem.answer and self.task_settings.passages.answer_in_passage:
            words = [word for word in _WORD.findall(plain(problem.answer)) if word.lower() not in _ARTICLES]
            if not _has_words(problem.passage, words) or _has_words(problem.question, words):
                return "not_in_passage"
        return None


def _has_words(text: str, words: Iterable[str]) -> bool:
    """Only Latin letters and digits make a word longer, because some scripts have no spaces."""
    return all(re.search(rf"(?<![a-z\d]){re.escape(word.casefold())}(?![a-z\d])", text.casefold()) for word in words)


def adds_no_name(rewrite: str, passage: str) -> bool:
    """Return whether the passage has each of the rewrite's numbers, and its capitalised words within a sentence."""
    sentences = [_WORD.findall(sentence) for sentence in re.split(r"[.!?:]\s|\n", rewrite)]
    numbers = [word for words in sentences for word in words if word[0].isdigit()]
    return _has_words(passage, [*numbers, *(word for words in sentences for word in words[1:] if word[0].isupper())])


def needs_passage(question: str) -> bool:
    """Return whether the question points at the text, or has an English pronoun that stands for nothing."""
    if _POINTS_AT_THE_TEXT.search(question):
        return True
    words = re.findall(r"\w+", _EMPTY_IT.sub("", question))
    for place, word in enumerate(map(str.lower, words)):
        if word in _PERSONS | _OTHERS:
            before = {each.lower() for each in words[:place]}
            has_name = any(each[0].isupper() for each in words[1:place]) or "." in question.rstrip(".")
            is_a_thing = word in _OTHERS and (place > 3 or "the" in before) and word != "this"
            return not (has_name or before & _INTRODUCES or is_a_thing)
    return False
