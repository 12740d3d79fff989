# R-Zero's settings on this code. The prompts, the grader and the number of updates stay those of the parent.
extends: qwen3-8b
memory:
  enabled: false
challenger:
  reward: r_zero
  prompts_per_update: 16
  completions_per_prompt: 4
  max_completion_tokens: 4096
  clip_high: 0.3
solver:
  prompts_per_update: 128
  completions_per_prompt: 5
  clip_high: 0.3
voting:
  responses_per_question: 9
filter:
  p_low: 0.3
  p_high: 0.8
  tau: 1.0
