"""Tells whether a question that was written from a passage still makes sense without it. It goes by English words."""

import re

_TEXT = r"(?:passage|text|paragraph|article|document|excerpt|extract|context|reading|section|chapter|author|narrator)s?"
_POINTS_AT_THE_TEXT = re.compile(
    r"\b(?:th(?:e|is|ese|at)|above|given|following|provided) (?:(?:given|above|provided|first|last) )?"
    rf"{_TEXT}\b(?! of\b)"
    rf"|\b(?:in|from|to|on) (?:{_TEXT} \d|(?:table|figure) \d|the (?:story|table|figure|information)\b(?! of\b))"
    r"|\b(?:(?:mentioned|described|listed|discussed|stated|shown|given) (?:above|below|here|earlier|before)"
    r"|(?:is|are|was|were) (?:not |also )?(?:mentioned|discussed|listed)(?! (?:in|by|as|on)\b)|aforementioned)\b",
    re.IGNORECASE,
)
_PERSONS = {"he", "she", "his", "her", "him"}
_OTHERS = {"it", "its", "they", "their", "them", "this", "these", "those"}
_EMPTY_IT = re.compile(r"\bit (?:takes?|called|mean|possible|to)\b", re.IGNORECASE)
_INTRODUCES = {"a", "an", "who", "which"}


def needs_passage(question: str) -> bool:
    """Return whether the question points at the text, or has a pronoun with nothing that it could stand for."""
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
