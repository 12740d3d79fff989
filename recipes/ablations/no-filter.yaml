# Every distinct question that got an answer is kept.
extends: qwen3-8b
filter:
  p_low: 0.0
  p_high: 1.0
  tau: 1.0
