# Two whole rounds in seconds. Run it from a folder that holds tiny-model.
model: {name: tiny-model}
rounds: 2
challenger:
  max_updates: 3
  prompts_per_update: 2
  completions_per_prompt: 4
  max_completion_tokens: 24
  learning_rate: 1e-4
  prompts:
    system: ""
    free: Ask.
    single: "{{skill}} {{cause}} Ask."
    stitched: "{{skill}} {{cause}} {{mastered_cause}} Ask."
solver:
  max_updates: 3
  prompts_per_update: 4
  completions_per_prompt: 4
  max_completion_tokens: 16
  learning_rate: 1e-4
  prompts: {system: ""}
voting: {responses_per_question: 6}
curriculum: {candidates: 40, min_questions: 4}
diagnostician:
  name: tiny-model
  temperature: 0.7
  max_completion_tokens: 80
  prompts:
    system: ""
    extract: "{{known_causes}} {{question}} {{agreeing_response}} {{failed_response}} Extract."
    deduplicate: "{{similar_causes}} {{cause}} Same?"
    place: "{{nodes}} {{cause}} Place."
    merge: "{{first}} {{second}} Merge?"
embedder: {name: tiny-model}
diagnosis: {max_failures: 12, theta_dup: 0.98, theta_merge: 0.98}
memory: {theta_up: 0.5}
runtime: {completions_per_sampling_batch: 8, activation_checkpointing: false}
