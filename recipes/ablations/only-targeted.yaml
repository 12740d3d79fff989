# Every question is targeted, as soon as there is an Active cause.
extends: qwen3-8b
targeting:
  epsilon: 0.0
