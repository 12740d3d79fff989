format_version: 1
model:
  name: tiny-model
  revision: null
  prompt_format: auto
  chat_template_kwargs: {}
rounds: 2
seed: 0
subject: competition mathematics
answers:
  pattern: null
  equality: math
lora: null
start:
  run: null
  memory: null
  curriculum: null
  round: null
challenger:
  max_updates: 3
  prompts_per_update: 2
  completions_per_prompt: 4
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
  max_grad_norm: 1.0
  loss_type: grpo
  reward: diagevo
  repetition_weight: 1.0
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
  max_updates: 3
  prompts_per_update: 4
  completions_per_prompt: 4
  max_completion_tokens: 16
  temperature: 1.0
  top_p: 0.99
  stop: []
  learning_rate: 0.0001
  weight_decay: 0.01
  kl_beta: 0.01
  clip_low: 0.2
  clip_high: 0.2
  max_grad_norm: 1.0
  loss_type: grpo
  shuffle_labels: false
  prompts:
    system: ''
    user: '{{question}}'
    examples: []
    prefill: ''
voting:
  responses_per_question: 6
  stop_early: true
filter:
  p_low: 0.25
  p_high: 0.75
  tau: 1.6
verification: null
curriculum:
  candidates: 40
  min_questions: 4
  max_candidates: null
  enough_questions: null
targeting:
  k: 0.5
  epsilon: null
  stitching: same_node
diagnostician:
  name: tiny-model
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
  name: tiny-model
  revision: null
  endpoint: null
diagnosis:
  theta_dup: 0.98
  theta_merge: 0.98
  top_nodes: 5
  max_failures: 12
memory:
  enabled: true
  state_changes: true
  theta_up: 0.5
  examples_per_round: 2
evaluation:
  tasks: []
  data: []
  question_columns: []
  answer_column: null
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
runtime:
  device: auto
  precision: auto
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
    timeout_seconds: 3600.0
    arguments: []
  updates_per_checkpoint: 1
  keep_checkpoints: null
  check_disk: true
report_to: []
