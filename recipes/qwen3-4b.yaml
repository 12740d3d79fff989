# The paper's settings on Qwen3-4B-Base. Lines marked "ours" fill what the paper leaves open.
model:
  name: Qwen/Qwen3-4B-Base
rounds: 5

challenger:
  max_updates: 6
  prompts_per_update: 256
  completions_per_prompt: 8
  max_completion_tokens: 1024  # ours
  temperature: 1.0
  top_p: 0.99
  learning_rate: 1e-6
  weight_decay: 1e-2
  kl_beta: 1e-2
  repetition_weight: 1.0  # lambda

solver:
  max_updates: 12
  prompts_per_update: 256
  completions_per_prompt: 8  # G
  max_completion_tokens: 4096  # ours, as in R-Zero
  temperature: 1.0
  top_p: 0.99
  learning_rate: 1e-6
  weight_decay: 1e-2
  kl_beta: 1e-2

voting:
  responses_per_question: 12  # N

filter:
  p_low: 0.25
  p_high: 0.75
  tau: 1.6

curriculum:
  candidates: 8000  # ours, as in R-Zero

targeting:
  k: 0.5

diagnostician:
  name: Qwen/Qwen3-4B-Instruct-2507

embedder:
  name: sentence-transformers/all-mpnet-base-v2  # ours; the paper's is a hosted model

diagnosis:
  theta_dup: 0.5
  theta_merge: 0.5
  top_nodes: 5  # ours

memory:
  rule: paper
  theta_up: 0.7

evaluation:
  backend: vllm

publish:
  weights: bf16

runtime:
  device: cuda
  backend: vllm
  updates_per_checkpoint: by_time  # a checkpoint takes 12 bytes a parameter
