"""How many tokens a recipe's prompts have, judged from their characters, so that planning needs no tokenizer."""

import random
from dataclasses import dataclass

from diagevo.method.protocols import Prompt
from diagevo.recipe.schema import Recipe

_CHARACTERS_PER_TOKEN, _TOKENS_PER_MESSAGE = 3.5, 5
_A_CAUSE = "word " * 20


@dataclass(frozen=True)
class Lengths:
    shared: int  # the start that all prompts have: instructions and examples
    own: int  # the rest of a prompt, at most
    completion: int  # at most

    @property
    def total(self) -> int:
        return self.shared + self.own + self.completion

    def within(self, context: int) -> "Lengths":
        shared = min(self.shared, context)
        own = min(self.own, (context - shared) // 2) if self.total > context else self.own
        return Lengths(shared, own, min(self.completion, context - shared - own))


def asking(recipe: Recipe) -> Lengths:
    prompts, completion = recipe.challenger.prompts, recipe.challenger.max_completion_tokens
    tokens = _tokens(prompts.build(recipe.subject, random.Random(0), _A_CAUSE, _A_CAUSE))
    own = tokens if prompts.examples_per_prompt else min(tokens, 3 * 20)  # examples that are drawn are not shared
    return Lengths(tokens - own, own, completion)


def solving(recipe: Recipe) -> Lengths:
    shared = _tokens(recipe.solver.prompts.build(recipe.subject, ""))
    return Lengths(shared, recipe.challenger.max_completion_tokens, recipe.solver.max_completion_tokens)


def diagnosing(recipe: Recipe) -> Lengths:
    settings = recipe.diagnostician
    slots = dict.fromkeys(("question", "pseudo_label", "agreeing_response", "failed_response", "known_causes"), "")
    shared = _tokens(settings.prompts.build("extract", recipe.subject, {}, **slots))
    failure = recipe.challenger.max_completion_tokens + 2 * recipe.solver.max_completion_tokens
    return Lengths(shared, failure, settings.max_completion_tokens)


def _tokens(prompt: Prompt) -> int:
    characters = len(prompt.prefill) + sum(len(message["content"]) for message in prompt.messages)
    return round(characters / _CHARACTERS_PER_TOKEN) + _TOKENS_PER_MESSAGE * (len(prompt.messages) + 1)
