"""Finds answers that a response may state in words as well as in a box: the letter of an option, or a short text."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from diagevo.tasks.grading.extraction import final_box
from diagevo.tasks.grading.spelling import MAX_CHARACTERS
from diagevo.tasks.grading.text import plain, same_text

_MAX_STATEMENTS = 200  # the last ones; a response that repeats itself to its limit has thousands
_SAYS_ANSWER = re.compile(r"(?i)answer(?: is\b:?|\**:)[\s*]*")
_VERB = r"(?:is|(?:would|should|must|will|seems to|appears to|has to) be)"
_SAYS_CHOICE = re.compile(
    rf"(?i)(?:answer(?: choice| letter| option)?(?: to (?:this|the|your) [\w -]{{0,25}}?(?:question|problem)| here)?"
    r"|(?<!in)(?:correct|right|best|closest|final|likely|appropriate|accurate|my) (?:option|choice|letter|response))"
    rf"\**(?:,? (?:therefore|then|thus),?)?(?: {_VERB}\b|\s*[:=]|\"\s*:|\s*\n)"
    r"|\bI(?:'ll| will| would|'d)? (?:choose|select|pick|go with)\b|<answer>"
    r"|(?:答案|正确选项|故选|应选)(?:[是为]|应该是)?"
    r"|(?:Antwort|réponse|respuesta|resposta|risposta)(?: corre\w+)?(?: (?:ist|lautet|est|es|é|è)\b|\s*:)"
)
# Weaker words, which a response also uses while it goes through the options.
_CALLS_CORRECT = re.compile(
    rf"(?:\b(?:[Oo]ption|[Cc]hoice) \**\(?|\(|^\W*)([A-Z])\)?\** {_VERB} "
    r"(?:the )?(?:correct|right|best|answer|most (?:likely|appropriate|accurate))\b"
    r"|(?:corresponds to|matches|which is|that is|This is) (?:answer )?(?:option|choice) \**\(?([A-Z])\b",
    re.MULTILINE,
)
_LEAD_IN = re.compile(
    r"(?i)(?:[\s:*_`\"'$#-]|\\[(\[]|\\text\w*\{"
    r"|(?:therefore|thus|indeed|clearly|still|actually|probably|(?:most )?likely|the letter|option|choice)\b,?)*"
)
# A capital letter may also start a sentence ("A good guess") or be a variable ("E = 3", "C + 2").
_LETTER = re.compile(
    r"[(\[{]\s*([A-Za-z])\s*[)\]}](?![\w(^]| ?[/=+^])"
    r"|([A-Z])(?:\)|[.:,;!。]|\s*[}*\"'$`]| [-\N{EN DASH}] | \(|\s*</|\s*$)(?![\d^])"
    r"|([A-Z]) (?=because|since|as\b|which|and\b|or\b|but\b)|([a-z])[.)]?$"
)
_ANOTHER_LETTER = re.compile(
    r"\W*?(?:[,/&]|\bor\b|\band\b)[\s*$]*(?:option )?(?:\([A-Z]\)|[A-Z](?![\w']| (?!or|and)[a-z]))"
)
_OR_ANOTHER = re.compile(r"\b(?:or|and) \([A-Z]\)(?! (?:is|are)\b)")
_SEVERAL = "several"


def stated_text(response: str) -> str | None:
    """Return the last box. Without one, a response may state its answer outright. A cut-off box states nothing."""
    statements = [] if "\\boxed" in response else list(_SAYS_ANSWER.finditer(response))
    answer = _line_after(statements[-1]).strip() if statements else final_box(response)
    return answer if answer and len(answer) <= MAX_CHARACTERS else None


def chosen_letter(response: str, options: Sequence[str]) -> str | None:
    """Return the option that the response names last as its answer. Naming several gives None: this never guesses."""
    said = [(found.end(), _line_after(found)) for found in list(_SAYS_CHOICE.finditer(response))[-_MAX_STATEMENTS:]]
    if (position := max(response.rfind("\\boxed"), response.rfind("\\fbox"))) >= 0:
        if (box := final_box(response)) is None:  # it is cut off
            return None
        box = plain(box[:MAX_CHARACTERS])
        said.append((position, _line_after(inner) if (inner := _SAYS_CHOICE.search(box)) else box))
    texts = [text for _, text in sorted(said, reverse=True)]
    if not any(_named(text, options) for text in texts):
        called = {found[1] or found[2] for found in _CALLS_CORRECT.finditer(response)}
        lines = response.strip().splitlines()
        # A first or last line such as "B. green" is an answer, unless the response lists the options.
        listed = [line for line in lines if _named(line[:MAX_CHARACTERS], options)][:2]
        texts = [" or ".join(called)] if called else listed * (len(listed) == 1 and listed[0] in (lines[0], lines[-1]))
    letter = next(filter(None, (_named(text, options) for text in texts)), None)
    return letter if letter and letter in ascii_uppercase[: len(options)] else None


def _line_after(statement: re.Match[str]) -> str:
    rest = statement.string[statement.end() : statement.end() + MAX_CHARACTERS + 1]
    return rest.lstrip(" \t\r\n:*\N{FULLWIDTH COLON}").partition("\n")[0]


def _named(text: str, options: Sequence[str]) -> str | None:
    """Return the letter that the text starts with, or that of the one option which it spells out."""
    by_letter = dict(zip(ascii_uppercase, options, strict=False))
    start = lead_in.end() if (lead_in := _LEAD_IN.match(text)) else 0
    match = _LETTER.match(text.rstrip(), start)
    letter = match[match.lastindex or 0].upper() if match else None
    if not match or letter not in by_letter or text[match.end() :].strip(" .*$"):
        spelled_out = [each for each, option in by_letter.items() if same_text(option, text)]
        if len(spelled_out) == 1:
            return spelled_out[0]
    if not match or not letter:
        return None
    rest = text[match.end(match.lastindex or 0) :]
    if same_text(rest[1:].strip(), by_letter.get(letter, "")):
        return letter
    sentence = re.split(r"[a-z)][.;]\s|, but\b|\b(?:because|since|as)\b", rest)[0]
    return _SEVERAL if _ANOTHER_LETTER.match(rest) or _OR_ANOTHER.search(sentence + ")") else letter
