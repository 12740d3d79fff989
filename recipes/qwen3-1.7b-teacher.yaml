# Qwen3-4B-Instruct teaches Qwen3-1.7B-Base on one 24 GB GPU, on your own questions and the challenger's.
# Name yours with --set questions.data=FILE.
extends: qwen3-4b-lora.yaml
memory: {rule: tested}
model:
  name: Qwen/Qwen3-1.7B-Base
rounds: 3
questions:
  share: 0.5

labels:
  rule: teacher
teacher:
  name: Qwen/Qwen3-4B-Instruct-2507

# The settings of qwen3-4b-fast, at this size.
challenger: {max_updates: 2}
voting: {responses_per_question: 8}
filter: {p_high: 0.875}
curriculum: {reuse_scored_questions: true}
solver:
  max_updates: 36
  max_passes: 3
  completions_per_prompt: 4

  max_completion_tokens: 2048
  supervised: {epochs: 2, learning_rate: 1e-4}
