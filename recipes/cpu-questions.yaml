# Two rounds on a CPU in which half of each pool is unlabelled questions. docs/your-material.md is the guide.
extends: smoke
model:
  name: HuggingFaceTB/SmolLM2-360M-Instruct
lora: {rank: 8, alpha: 16}

questions:
  data: warehouse_problems  # a bundled sample that a model wrote. Name your own file here.
  share: 0.5
  examples_per_prompt: 2
  max_characters: 1000

challenger:
  temperature: 0.8
  top_p: 0.9
  learning_rate: 1e-4
  kl_beta: 0.0
  prompts:
    examples_per_prompt: 1

solver:
  max_updates: 2
  max_completion_tokens: 32
  temperature: 1.0
  stop: ["}"]
  learning_rate: 3e-4
  kl_beta: 0.0

curriculum:
  candidates: 20
  max_candidates: 60

diagnostician:
  name: HuggingFaceTB/SmolLM2-360M-Instruct

# These apply once you name evaluation.data.
evaluation:
  prompts: solver
  max_completion_tokens: 32
