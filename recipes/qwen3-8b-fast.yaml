# qwen3-4b-fast on Qwen3-8B-Base. It also stops votes early, which needs the majority label.
extends: qwen3-4b-fast.yaml
model:
  name: Qwen/Qwen3-8B-Base

voting:
  min_chance_to_keep: 0.1
  max_p1_error: 0.12
