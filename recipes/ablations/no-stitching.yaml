# A targeted question has one cause.
extends: qwen3-8b
targeting:
  stitching: none
