"""The prompt that a model's card shows, in the format that the model was trained on."""

import random
from dataclasses import dataclass
from pathlib import Path

from diagevo.recipe.schema import Recipe


@dataclass(frozen=True)
class Example:
    prompt: str
    add_special_tokens: bool
    stop: list[str]
    slot: str = "{{question}}"  # where a solver's prompt takes its question


def example_for(kind: str, checkpoint: Path, recipe: Recipe, public: Recipe) -> Example:
    """All text comes from the `public` recipe. `recipe` only says where the base model's tokenizer is."""
    from diagevo.models.loading import load_format

    origin = recipe.model.model_dump(include={"name", "revision"})
    if (checkpoint / "tokenizer_config.json").exists():
        origin = {"name": str(checkpoint), "revision": None}
    prompt_format = load_format(public.model.model_copy(update=origin))
    if kind == "solver":
        prompt, stop = public.solver.prompts.build(public.subject, Example.slot), public.solver.stop
    else:
        prompt, stop = public.challenger.prompts.build(public.subject, random.Random(0)), public.challenger.stop
    # A base model's generation config often lacks the token that ends a turn.
    end_tokens = [prompt_format.tokenizer.decode([token]) for token in sorted(prompt_format.end_tokens(None))]
    stop = [*stop, *prompt_format.turn_stops, *(end_tokens if prompt_format.is_chat else [])]
    return Example(prompt_format.text(prompt), not prompt_format.is_chat, stop)
