# The paper's settings on Qwen3-8B-Base.
extends: qwen3-4b.yaml
model:
  name: Qwen/Qwen3-8B-Base
