"""Tokens per second while voting, beside `generate` and transformers' continuous batching."""

from functools import partial

import torch
from common import questions, report, timed
from transformers import ContinuousBatchingConfig, GenerationConfig

from diagevo.method.records import Usage
from diagevo.models.hosting import load_sampler
from diagevo.models.loading import load_model, quiet_loading
from diagevo.recipe.reading import load_recipe

QUESTIONS, VOTES, TOKENS, QUESTIONS_PER_BATCH = 32, 12, 48, 8
RECIPE = load_recipe(
    {"model": {"name": "HuggingFaceTB/SmolLM2-135M-Instruct"}, "solver": {"max_completion_tokens": TOKENS}},
    ["runtime.device=cpu", f"runtime.completions_per_sampling_batch={QUESTIONS_PER_BATCH * VOTES}"],
)


def generate(model: torch.nn.Module, config: GenerationConfig, prompts: list[list[int]]) -> list[list[int]]:
    responses, prompts = [], sorted(prompts, key=len)
    for start in range(0, len(prompts), QUESTIONS_PER_BATCH):
        batch = prompts[start : start + QUESTIONS_PER_BATCH]
        width = len(batch[-1])
        ids = torch.tensor([[config.pad_token_id] * (width - len(each)) + each for each in batch])
        mask = torch.tensor([[0] * (width - len(each)) + [1] * len(each) for each in batch])
        for row in model.generate(ids, attention_mask=mask, generation_config=config)[:, width:].tolist():
            responses.append(row[: row.index(config.eos_token_id) + 1] if config.eos_token_id in row else row)
    return responses


def continuous(model: torch.nn.Module, config: GenerationConfig, prompts: list[list[int]]) -> list[list[int]]:
    # Its attention is quadratic in all the tokens of a batch, so on a CPU it is fastest on one question at a time.
    sizes = ContinuousBatchingConfig(page_size=32, num_blocks=1024, max_batch_tokens=256, max_requests_per_batch=VOTES)
    outputs = model.generate_batch(prompts, config, continuous_batching_config=sizes)
    return [output.generated_tokens for output in outputs.values()]


def main() -> None:
    quiet_loading()
    sampler = load_sampler(RECIPE.model, None, RECIPE.runtime, seed=0, usage=Usage(), label="voting")
    prompts = [RECIPE.solver.prompts.build(RECIPE.subject, question) for question in questions("gsm8k")[:QUESTIONS]]
    sampling, end = RECIPE.solver.sampling, sampler.format.tokenizer.eos_token_id
    options = {"temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": 0, "max_new_tokens": TOKENS}
    config = GenerationConfig(do_sample=True, num_return_sequences=VOTES, eos_token_id=end, pad_token_id=end, **options)
    arguments = load_model(RECIPE.model, None, torch.float32), config, [[*sampler.format.encode(p)] for p in prompts]
    torch.manual_seed(0)
    speeds, lines = {}, []
    for name, work in {
        "diagevo": lambda: [row.tokens for _, row in sampler.roll_out(prompts, sampling, VOTES)],
        "generate": partial(generate, *arguments),
        "continuous batching": partial(continuous, *arguments),
    }.items():
        responses, seconds = timed(work)
        assert len(responses) == QUESTIONS * VOTES
        tokens = [token for response in responses for token in response]
        speeds[name] = len(tokens) / seconds
        lines.append(f"{name}: {speeds[name]:.0f} tokens/s; {len(tokens):,} tokens, {len(set(tokens)):,} distinct")
    ratio = speeds.pop("diagevo") / max(speeds.values())
    report(f"Voting, {VOTES} responses to {QUESTIONS} questions: {ratio:.1f} times the better baseline", *lines)


if __name__ == "__main__":
    main()
