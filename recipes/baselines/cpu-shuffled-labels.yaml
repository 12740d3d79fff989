# The control of cpu-study: each question is rewarded for another's pseudo-label.
extends: cpu-study
solver:
  shuffle_labels: true
