# No question is targeted. The memory is still built, and never used.
extends: qwen3-8b
targeting:
  epsilon: 1.0
