# A control: each question is rewarded for another's pseudo-label. What gain remains does not come from the labels.
extends: qwen3-8b
solver:
  shuffle_labels: true
