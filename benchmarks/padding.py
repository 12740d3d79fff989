"""The share of padding in the passes of one GPU's optimizer step, on the lengths of real prompts and responses."""

import random

import torch
from common import report, rows
from torch.nn.utils.rnn import pad_sequence

from diagevo.models.loading import load_format
from diagevo.recipe.reading import load_recipe
from diagevo.training import passes

ROWS, PER_PASS = 256, 4  # of the paper's recipes on 8 GPUs


def main() -> None:
    recipe = load_recipe("qwen3-8b", ["model.name=HuggingFaceTB/SmolLM2-135M-Instruct"])
    prompt_format, samples = (
        load_format(recipe.model),
        random.Random(0).sample(rows("samples/math_8_responses.jsonl"), ROWS // 8),
    )
    prompts = [
        torch.ones(len(prompt_format.encode(recipe.solver_prompt(row["question"]))))
        for row in samples
        for _ in range(8)
    ]
    completions = [
        torch.ones(len(prompt_format.tokenizer.encode(text))) for row in samples for text in row["responses"]
    ]
    left, right = pad_sequence(prompts, True, padding_side="left"), pad_sequence(completions, True)
    mask = torch.cat([left, right], 1).long()
    groups = passes.grouped(mask, mask, ROWS // PER_PASS, as_trees=False)
    ours = sum(
        passes.side_by_side(mask[g], mask[g], right.size(1)).inputs["input_ids"].numel() + len(g) for g in groups
    )
    trl = sum(PER_PASS * (left.size(1) + int(each.max())) for each in right.sum(1).sort()[0].split(PER_PASS))
    shares = {"diagevo": ours, "TRL's policy passes": trl, "TRL's reference passes": mask.numel()}
    report(f"Padding in {ROWS} rows", *(f"{name}: {1 - mask.sum() / total:.1%}" for name, total in shares.items()))


if __name__ == "__main__":
    main()
