# Qwen3-1.7B learns to use Python on the challenger's questions, on one 24 GB GPU, in its own format for tools.
extends: qwen3-4b-lora.yaml
memory: {rule: tested}
model:
  name: Qwen/Qwen3-1.7B
  chat_template_kwargs: {enable_thinking: false}
rounds: 3

solver:
  tools: [python]
  max_completion_tokens: 2048  # with the results
  prompts:
    system: Reason step by step, and use Python for calculations. Put your final answer in \boxed{}.

evaluation:
  prompts: solver  # the benchmarks' own prompts offer no tools
