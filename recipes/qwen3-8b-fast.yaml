# qwen3-8b with fewer solver responses. These savings depart from the paper; docs/method.md explains them.
extends: qwen3-8b.yaml
memory: {rule: tested}

voting:
  min_chance_to_keep: 0.1
  max_p1_error: 0.12

curriculum:
  reuse_scored_questions: true
