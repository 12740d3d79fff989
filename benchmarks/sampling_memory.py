"""The memory that sampling takes: SmolLM2-1.7B-Instruct in fp32, on the prompt of cpu-tools' teacher.

make bench CASES=sampling_memory DATA=FOLDER
"""

from common import print_table, short_problems

from diagevo.base.allocation import allocate_cheaply

ROWS = (25, 100)


def main() -> None:
    allocate_cheaply()
    import psutil

    from diagevo.method.records import Usage
    from diagevo.models.hosting import load_sampler, release_memory
    from diagevo.models.local.shared_attention import shared_length
    from diagevo.models.sizes import shape_of
    from diagevo.recipe.reading import load_recipe

    recipe = load_recipe("cpu-tools", ["runtime.precision=fp32", f"runtime.completions_per_sampling_batch={max(ROWS)}"])
    sampler = load_sampler(recipe.teacher, None, recipe.runtime, seed=0, usage=Usage(), label="sampling")
    shape, process, seen = shape_of(recipe.teacher), psutil.Process(), []
    sampler.engine._model.get_output_embeddings().register_forward_hook(
        lambda *_: seen.append(process.memory_info().rss)
    )
    questions = [row["input"] for row in short_problems()]
    lines = []
    for count in ROWS:
        release_memory()
        seen.clear()
        prompts = [recipe.teacher.prompts.build(recipe.subject, question) for question in questions[:count]]
        rows = [row for _, row in sampler.roll_out(prompts, recipe.solver.sampling)]
        shared = shared_length(min(row.prompt for row in rows), max(row.prompt for row in rows))
        in_use = shared + max(
            sum(len(row.prompt) - shared + step for row in rows if len(row.tokens) >= step)
            for step in range(recipe.solver.max_completion_tokens + 1)
        )
        weights, cache = 4 * shape.parameters, 4 * shape.cached_per_token * in_use
        lines.append([count, *(f"{size / 1e9:.1f}" for size in (weights, cache, 1.25 * weights + cache, max(seen)))])
    print_table(["Rows", "Weights, GB", "Keys and values in use", "Target", "Resident"], lines)


if __name__ == "__main__":
    main()
