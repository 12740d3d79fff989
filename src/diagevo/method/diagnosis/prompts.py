"""What the diagnostician is asked in each step, and the JSON that it must reply with."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Annotated, Any

from diagevo.method.prompts import conversation, fill, slots
from diagevo.method.protocols import Prompt
from diagevo.method.settings import Settings, Text

# 2 to 20 words of Latin, Greek or Cyrillic letters. Barring only digits is not enough: a model then writes "½".
# The rest is up to the prompt, and so are the paper's 10 words: a model that is forced to go on adds filler.
_LETTER = r"A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u0386-\u04ff"
_WORD = rf"[{_LETTER}][{_LETTER}'-]{{0,24}}"
PHRASE_PATTERN = rf"^{_WORD}(,? {_WORD}){{1,19}}\.?$"
_PHRASE = {"type": "string", "pattern": PHRASE_PATTERN}
_SENTENCE = {"type": "string", "maxLength": 300}
_NULL = {"type": "null"}
_FEWEST_WORDS_OF_AN_EXAMPLE = 4  # a shorter quotation is a key or a value of the reply
_SHARE_OF_A_COPY = 0.8  # of the example's words

_PHRASE_RULE = (
    "a phrase of 10 to 20 words that starts with a verb and holds no numbers, names or objects of any one question"
)


class Exchange(Settings):
    user: Text
    assistant: Text


class StepExamples(Settings):
    extract: list[Exchange] = []
    """Format examples for the extract step, each with a `user` and an `assistant` text."""
    deduplicate: list[Exchange] = []
    """Format examples for the deduplicate step, each with a `user` and an `assistant` text."""
    place: list[Exchange] = []
    """Format examples for the place step, each with a `user` and an `assistant` text."""
    merge: list[Exchange] = []
    """Format examples for the merge step, each with a `user` and an `assistant` text."""


class DiagnosticianPrompts(Settings):
    system: Annotated[str, slots()] = (
        "You find out why a student fails problems in {{subject}}, and keep a tidy record of the causes. "
        "Reply with one JSON object."
    )
    """The system message. An empty one is left out."""
    extract: Annotated[
        str, slots("question", "agreeing_response", "failed_response", "known_causes", optional=("pseudo_label",))
    ] = (
        "Question:\n{{question}}\n\n"
        "Reference solution:\n{{agreeing_response}}\n\n"
        "Failed solution:\n{{failed_response}}\n\n"
        "Known causes:\n{{known_causes}}\n\n"
        "Find the earliest step at which the failed solution parts from the reference. Later errors that follow from "
        'it do not matter. Reply {"divergence": ..., "cause": ...}.\n'
        '"divergence": one sentence that says what each solution does at that step.\n'
        '"cause": the id of a known cause, if it explains that step. Otherwise what the student must learn to do, as '
        f'{_PHRASE_RULE}, such as "Check each root of a squared equation against the original equation before '
        'accepting it". Use null for a slip that shows no missing skill, such as a miscopied digit.'
    )
    """This template needs `{{question}}`, `{{agreeing_response}}`, `{{failed_response}}` and `{{known_causes}}`."""
    deduplicate: Annotated[str, slots("cause", "similar_causes")] = (
        "New cause:\n{{cause}}\n\n"
        "Recorded causes:\n{{similar_causes}}\n\n"
        "Is the new cause one of the recorded ones in other words, so that the same practice would mend both? Sharing "
        'a topic is not enough. Reply {"comparison": ..., "duplicate_of": ...}.\n'
        '"comparison": one short sentence that sets the new cause against the closest recorded one.\n'
        '"duplicate_of": the id of that one if they are the same, or else null.'
    )
    """This template needs `{{cause}}` and `{{similar_causes}}`."""
    place: Annotated[str, slots("cause", "nodes")] = (
        "New cause:\n{{cause}}\n\n"
        "Skills, each with one of its causes:\n{{nodes}}\n\n"
        'Reply {"skill": ..., "node": ...}.\n'
        f'"skill": the skill that the new cause belongs to, broad enough for related causes too, as {_PHRASE_RULE}.\n'
        '"node": the id of the listed skill that covers it, or null if it needs a new entry.'
    )
    """This template needs `{{cause}}` and `{{nodes}}`."""
    merge: Annotated[str, slots("first", "second")] = (
        "First skill:\n{{first}}\n\n"
        "Second skill:\n{{second}}\n\n"
        'Are these the same skill? If so, reply {"merged_label": ...} with a label that covers both: '
        f'{_PHRASE_RULE}. If they are worth practising apart, reply {{"merged_label": null}}.'
    )
    """This template needs `{{first}}` and `{{second}}`."""
    examples: StepExamples = StepExamples()

    def build(self, step: str, subject: str, schema: dict[str, Any], **values: str) -> Prompt:
        turns = [(example.user, example.assistant) for example in getattr(self.examples, step)]
        request = fill(getattr(self, step), subject=subject, **values)
        return Prompt(conversation(fill(self.system, subject=subject), turns, request), schema=schema)

    def shows(self, cause: str) -> bool:
        """Return whether the cause repeats a phrase that these prompts quote, perhaps with a word changed or added."""
        replies = [each.assistant for step in StepExamples.model_fields for each in getattr(self.examples, step)]
        texts = [self.system, self.extract, self.deduplicate, self.place, self.merge, *replies]
        examples = [_words(quoted) for text in texts for quoted in re.findall(r'"([^"]*)"', text)]
        return any(
            sum(match.size for match in SequenceMatcher(None, example, _words(cause)).get_matching_blocks())
            >= _SHARE_OF_A_COPY * len(example)
            for example in examples
            if len(example) >= _FEWEST_WORDS_OF_AN_EXAMPLE
        )


def _words(phrase: str) -> list[str]:
    return re.findall(r"\w+", phrase.casefold())


def extract_schema(known_ids: Sequence[str]) -> dict[str, Any]:
    # In each schema the words come before the choice. Asked for an id at once, a small model takes the first it sees.
    return _object(divergence=_SENTENCE, cause=_id_or(known_ids, _PHRASE, _NULL))


def deduplicate_schema(similar_ids: Sequence[str]) -> dict[str, Any]:
    return _object(comparison=_SENTENCE, duplicate_of=_id_or(similar_ids, _NULL))


def place_schema(node_ids: Sequence[str]) -> dict[str, Any]:
    return _object(skill=_PHRASE, node=_id_or(node_ids, _NULL))


def merge_schema() -> dict[str, Any]:
    return _object(merged_label=_id_or([], _PHRASE, _NULL))


def _id_or(ids: Sequence[str], *others: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [{"type": "string", "enum": list(ids)}, *others] if ids else list(others)}


def _object(**properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
