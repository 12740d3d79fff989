# qwen3-4b-fast, on programs whose labels come from running them. `execute` brings prompts about code and Python's equality.
extends: qwen3-4b-fast.yaml
labels:
  rule: execute

# The labels are true, so a question that the solver seldom gets right is worth keeping.
filter:
  p_low: 0.08
