# The second cause is any Mastered one, of whatever skill node.
extends: qwen3-8b
targeting:
  stitching: random
