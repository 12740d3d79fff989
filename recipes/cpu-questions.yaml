# Two rounds on a CPU in which half of each pool is unlabelled questions. docs/your-questions.md is the guide.
extends: cpu-study

questions:
  data: warehouse_problems  # a bundled sample that a model wrote. Name your own file here.
  share: 0.5
  examples_per_prompt: 2
  max_characters: 600

rounds: 2

challenger:
  max_updates: 1
  prompts:
    examples_per_prompt: 1

solver:
  max_updates: 2

curriculum:
  candidates: 24
  min_questions: 4
  max_candidates: 48

diagnosis:
  max_failures: 4

evaluation:
  data: []
