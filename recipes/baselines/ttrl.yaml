# Close to TTRL: the solver trains on its majority answers to your questions, with no challenger, memory or filter.
# The votes are cast once a round, where TTRL votes at each update. Name the questions with --set questions.data=FILE.
extends: qwen3-8b
questions:
  share: 1.0
memory:
  enabled: false
filter:
  p_low: 0.0
  p_high: 1.0
  tau: 1.0
solver:
  max_passes: 12  # so that it takes all its updates, however few questions there are
curriculum:
  min_questions: 1
  allow_test_questions: true  # it trains on the questions that it is scored on, and its scores say so
