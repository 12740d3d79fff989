"""Finds the part of a response that may hold its answer: the model's own turn, outside of its reasoning."""

import re
from collections.abc import Callable

from diagevo.method.transcripts import last_turn

NEXT_TURN = "\nUser:"  # a base model that writes this has finished its reply
_BAR = "[|\N{FULLWIDTH VERTICAL LINE}]"
_SPECIAL_TOKEN = re.compile(rf"<{_BAR}[\w\N{{LOWER ONE EIGHTH BLOCK}}]{{3,40}}{_BAR}>|</?s>|<(?:bos|pad|unk)>")
_ASSISTANT = (
    rf"(?:<\|im_start\|>assistant|<\|start_header_id\|>assistant<\|end_header_id\|>|<{_BAR}(?i:assistant){_BAR}>"
    r"|<start_of_turn>model|\[/INST\])"
)
_END_OF_TURN = re.compile(
    rf"<{_BAR}(?:im_end|im_start|endoftext|end_of_text|end_of_turn|eot_id|eom_id|start_header_id|end|return|eos"
    rf"|end.of.sentence|END_OF_TURN_TOKEN|(?i:user|system)){_BAR}>|</s>|<(?:eos|end_of_turn|start_of_turn)>|\[INST\]"
)
_PADDING = rf"\s*(?:(?:<(?:s|bos|pad)>|</s>|<{_BAR}(?:endoftext|begin.of.\w+|\w*pad\w*){_BAR}>)\s*)*+"
# Some tools save the prompt in front of the response, or only the header of its turn.
_PROMPT = re.compile(
    rf"(?s){_PADDING}(?:{_ASSISTANT}|(?=(?!</s>){_END_OF_TURN.pattern}).*{_ASSISTANT}|User:.*\nAssistant:)?"
)
_OPENS = r"<(?:think|thinking|seed:think)>|\[THINK\]|<\|begin_of_thought\|>|<\|channel\|>analysis<\|message\|>"
_CLOSES = r"</(?:think|thinking|seed:think)>|\[/THINK\]|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>"
_TAG = re.compile(rf"(?P<opens>{_OPENS})|{_CLOSES}")
_REASONING = re.compile(rf"(?s)(?P<opens>{_OPENS}).*?(?:(?P<closes>{_CLOSES})|\Z)")
_TAG_START = re.compile(rf"<(?:{_BAR}|/?[a-z_:]+>)")
_OPEN_AT_END = re.compile(rf"(?:{_OPENS})\s*\Z")
_SPEAKER = re.compile(r"\n[ \t]*(?:#+ )?(?:User|Human|USER|HUMAN):")
# A response may restate its own question under such a heading, so it starts another turn only after an answer.
_HEADING = re.compile(r"\n(?:#+ |\*\*|\[)?(?:Q|Question|Problem|Instruction)(?:\*\*)?[:\]]")
_NEW_QUESTION = re.compile(rf"(?={_HEADING.pattern}|(?:User|Human): )")


def own_turn(response: str) -> tuple[str, str]:
    """Return the model's own turn with its reasoning emptied, and the special token that ended it, if one did."""
    response = last_turn(response)
    text = response[prompt.end() :] if (prompt := _PROMPT.match(response)) else response
    ending = ""
    if _TAG_START.search(text) or "INST]" in text or "THINK]" in text:  # most responses are spared the rest
        text = text.replace("<|end|><|start|>assistant", "")  # gpt-oss passes from one channel to the next
        if end := _END_OF_TURN.search(text):
            text, ending = text[: end.start()], end[0]
        if (first := _TAG.search(text)) and not first["opens"]:  # the prompt opened it
            text = text[first.start() :]
        text = _SPECIAL_TOKEN.sub("", _REASONING.sub(r"\g<opens>\g<closes>\n", text))
    return (text[: speaker.start()] if (speaker := _SPEAKER.search(text)) else text), ending


def first_answer(turn: str, find: Callable[[str], str | None]) -> str | None:
    """Return what `find` finds before the turn runs on into another question."""
    if not (_HEADING.search(turn) or "User: " in turn or "Human: " in turn):
        return find(turn)
    return next((answer for part in _NEW_QUESTION.split(turn) if (answer := find(part)) is not None), None)


def opened_reasoning(prompt: str) -> str:
    """Return the tag with which a prompt ends inside reasoning, or nothing. It belongs in front of the response."""
    return found[0] if (found := _OPEN_AT_END.search(prompt[-100:])) else ""
