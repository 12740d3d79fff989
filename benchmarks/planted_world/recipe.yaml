# The loop on the planted world. All of it was fixed on seed 0, which no reported figure uses.
subject: digits
answers: {equality: text}

challenger:
  max_updates: 3
  prompts_per_update: 4
  max_completion_tokens: 12
  learning_rate: 1e-4
  question_pattern: '^([a-z]+\d ){1,2}a=\d b=\d c=\d d=\d e=\d$'
  prompts:
    system: ""
    free: ask
    single: "{{skill}} {{cause}} ask"
    stitched: "{{skill}} {{cause}} {{mastered_cause}} ask"

solver:
  max_updates: 6
  prompts_per_update: 8
  max_completion_tokens: 8
  stop: ["}"]
  learning_rate: 1e-4
  prompts: {system: ""}

curriculum:
  candidates: 125
  min_questions: 8

diagnosis:
  steps: planted_world.plugins:Diagnostician

runtime:
  device: cpu
  precision: fp32
  completions_per_sampling_batch: 2048
  completions_per_backward_pass: 64
  activation_checkpointing: false
  updates_per_checkpoint: null
  check_memory: false
