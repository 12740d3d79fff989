# Qwen3-4B-Base with LoRA and a smaller round, sized for one 24 GB GPU. These are not the paper's settings.
extends: qwen3-4b.yaml

lora:
  rank: 16
  alpha: 32

challenger:
  prompts_per_update: 8
  max_completion_tokens: 512
  learning_rate: 1e-5

solver:
  prompts_per_update: 32
  max_completion_tokens: 1280
  learning_rate: 1e-5

curriculum:
  candidates: 1000
  min_questions: 128

diagnosis:
  max_failures: 1000

publish:
  weights: adapter

runtime:
  completions_per_sampling_batch: 16
  completions_per_backward_pass: 1
  vllm:
    training_memory_share: 0.55
    max_context_tokens: 8192
