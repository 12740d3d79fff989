# Qwen3-1.7B learns to use Python on the challenger's questions, on one 24 GB GPU, in its own format for tools.
extends: qwen3-4b-lora.yaml
memory: {rule: tested}
model:
  name: Qwen/Qwen3-1.7B
  chat_template_kwargs: {enable_thinking: false}
rounds: 3

# The settings of qwen3-4b-fast, at this size.
challenger: {max_updates: 2}
voting: {responses_per_question: 8}
filter: {p_high: 0.875}
curriculum: {enough_questions: 384, reuse_scored_questions: true}
solver:
  max_updates: 36
  max_passes: 3
  completions_per_prompt: 4

  tools: [python]
  max_completion_tokens: 2048  # with the results
  prompts:
    system: Reason step by step, and use Python for calculations. Put your final answer in \boxed{}.

evaluation:
  prompts: solver  # the benchmarks' own prompts offer no tools
