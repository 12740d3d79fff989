# R-Zero's settings on this code, from its scripts and its trainer. The prompts and the grader stay those of the parent.
extends: qwen3-8b
memory:
  enabled: false
challenger:
  reward: r_zero
  max_updates: 5  # the rollouts up to the checkpoint that R-Zero keeps
  prompts_per_update: 512
  completions_per_prompt: 4
  optimizer_steps_per_update: 32  # of 16 prompts each
  max_completion_tokens: 4096
  clip_high: 0.3
solver:
  max_updates: 15
  max_passes: 15  # so that it takes all 15 updates, however few questions are kept
  prompts_per_update: 512
  completions_per_prompt: 5
  optimizer_steps_per_update: 4  # of 128 prompts each
  clip_high: 0.3
voting:
  responses_per_question: 9
filter:
  p_low: 0.3
  p_high: 0.8
  tau: 1.0
curriculum:
  enough_questions: 8000  # it votes on the whole pool
