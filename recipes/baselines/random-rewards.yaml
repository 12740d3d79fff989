# A control: a coin decides each of the solver's rewards. What gain remains comes from GRPO itself, and not from any label.
extends: qwen3-8b
solver:
  reward: random
