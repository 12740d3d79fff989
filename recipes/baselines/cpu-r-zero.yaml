# R-Zero's reward, votes, window, groups and clipping, at the size of cpu-study. Its votes take the tokens of the diagnosis.
extends: cpu-study
memory:
  enabled: false
challenger:
  reward: r_zero
  clip_high: 0.3
solver:
  completions_per_prompt: 5
  clip_high: 0.3
voting:
  responses_per_question: 9
filter:
  p_low: 0.3
  p_high: 0.8
  tau: 1.0
