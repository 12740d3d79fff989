# qwen3-4b with the tested memory, and with more training for each sampled token. This departs from the paper.
# docs/method.md explains the settings, and docs/cost.md has what is measured.
extends: qwen3-4b.yaml
memory: {rule: tested}

challenger:
  max_updates: 2

solver:
  max_updates: 36
  max_passes: 3
  completions_per_prompt: 4

voting:
  responses_per_question: 8

filter:
  p_high: 0.875  # one vote may dissent

curriculum:
  enough_questions: 3072  # max_updates x prompts_per_update / max_passes
  reuse_scored_questions: true
