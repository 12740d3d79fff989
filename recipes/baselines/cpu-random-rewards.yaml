# The control of baselines/random-rewards, at the size of cpu-study.
extends: cpu-study
solver:
  reward: random
