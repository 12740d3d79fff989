format_version: 1
model:
  name: local-folder
  revision: null
  prompt_format: auto
  chat_template_kwargs: {}
rounds: 2
seed: 0
subject: competition mathematics
answers:
  pattern: null
  equality: math
lora:
  rank: 2
  alpha: 4
  target_modules: all-linear
  peft: {}
start:
  run: null
  memory: null
  curriculum: null
  round: null
questions: null
documents:
  data: null
  split: null
  subset: null
  publish_text: false
  column: null
  passage_characters: 1500
  shown_in_training: false
  passages_per_cause: 20
  challenger_template: '{{passage}} {{request}}'
  solver_template: '{{passage}} {{question}}'
  examples: []
challenger:
  max_updates: 2
  prompts_per_update: 2
  completions_per_prompt: 4
  optimizer_steps_per_update: 1
  max_completion_tokens: 24
  temperature: 1.0
  top_p: 0.99
  stop:
  - </question>
  learning_rate: 0.0001
  weight_decay: 0.01
  kl_beta: 0.01
  clip_low: 0.2
  clip_high: 0.2
  importance_cap: 2.0
  max_grad_norm: 1.0
  loss_type: grpo
  trl: {}
  reward: diagevo
  repetition_weight: 1.0
  earlier_rounds_weight: 0.0
  validity_check: false
  question_pattern: null
  prompts:
    system: ''
    free: Ask.
    single: '{{skill}} {{cause}} Ask.'
    stitched: '{{skill}} {{cause}} {{mastered_cause}} Ask.'
    examples: []
    examples_per_prompt: null
    prefill: ''
solver:
  max_updates: 2
  prompts_per_update: 4
  completions_per_prompt: 4
  optimizer_steps_per_update: 1
  max_completion_tokens: 24
  temperature: 1.0
  top_p: 0.99
  stop: []
  learning_rate: 0.0001
  weight_decay: 0.01
  kl_beta: 0.01
  clip_low: 0.2
  clip_high: 0.2
  importance_cap: 2.0
  max_grad_norm: 1.0
  loss_type: grpo
  trl: {}
  max_passes: 1
  reward: label
  shuffle_labels: false
  prompts:
    system: ''
    user: '{{question}}'
    examples: []
    prefill: ''
voting:
  responses_per_question: 6
  stop_early: true
  candidates_per_cause: null
  min_chance_to_keep: null
  max_p1_error: null
labels:
  rule: majority
filter:
  p_low: 0.1
  p_high: 0.75
  tau: 1.0
  rule: confidence
verification: null
curriculum:
  candidates: 24
  min_questions: 4
  max_candidates: null
  enough_questions: null
  reuse_scored_questions: false
targeting:
  k: 0.5
  epsilon: null
  stitching: same_node
  rule: frequency
diagnostician:
  name: local-folder
  revision: null
  prompt_format: auto
  chat_template_kwargs:
    enable_thinking: false
  max_completion_tokens: 80
  temperature: 0.7
  prompts:
    system: ''
    extract: '{{known_causes}} {{question}} {{agreeing_response}} {{failed_response}} Extract.'
    deduplicate: '{{similar_causes}} {{cause}} Same?'
    place: '{{nodes}} {{cause}} Place.'
    merge: '{{first}} {{second}} Merge?'
    examples:
      extract: []
      deduplicate: []
      place: []
      merge: []
  endpoint: null
embedder:
  name: local-folder
  revision: null
  endpoint: null
diagnosis:
  theta_dup: 0.98
  theta_merge: 0.98
  top_nodes: 5
  max_failures: 4
  steps: null
memory:
  enabled: true
  state_changes: true
  theta_up: 0.5
  contested_above: null
  examples_per_round: 2
evaluation:
  tasks: []
  data: []
  question_columns: []
  answer_column: null
  split: null
  subset: null
  first_option: null
  max_questions: null
  responses_per_question: null
  max_completion_tokens: null
  temperature: null
  prompts: protocol
  backend: transformers
  judge: null
stopping: null
publish:
  repo: null
  private: true
  license: null
  weights: fp32
runtime:
  device: auto
  precision: auto
  cpu_precision: fp32
  low_memory_diagnostician: false
  completions_per_sampling_batch: 8
  completions_per_backward_pass: 4
  activation_checkpointing: false
  backend: transformers
  vllm:
    url: null
    memory_share: 0.85
    training_memory_share: 0.4
    max_context_tokens: null
    concurrency: 512
    timeout_seconds: 1200.0
    arguments: []
  updates_per_checkpoint: 1
  minutes_per_checkpoint: 45.0
  keep_checkpoints: null
  check_disk: true
  check_memory: true
  stall_seconds: 1800.0
report_to: []
