# The paper's settings on OctoThinker-8B-Hybrid-Base.
extends: qwen3-4b.yaml
model:
  name: OctoThinker/OctoThinker-8B-Hybrid-Base
  prompt_format: plain
