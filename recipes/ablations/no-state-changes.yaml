# No cause becomes Mastered, so none is stitched either.
extends: qwen3-8b
memory:
  state_changes: false
