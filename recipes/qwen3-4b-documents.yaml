# qwen3-4b-fast, on questions that are written from your documents. Name them with --set documents.data=FOLDER.
extends: qwen3-4b-fast.yaml
subject: facts and reasoning from documents

documents:
  shown_in_training: false

answers:
  equality: text

challenger:
  max_completion_tokens: 256
  prompts:
    system: >-
      You set questions on {{subject}} for a strong student. Each has one short answer, such as a name, a number or a
      term. Reply with one question between <question> and </question>, and do not give its answer.
    free: Write one new, challenging question.

solver:
  max_completion_tokens: 1024
  prompts:
    system: Think briefly, then put only the answer, in as few words as possible, in \boxed{}.

# The solver votes with the passage and trains without it, so a unanimous vote is a sure label and not an easy question.
filter:
  p_low: 0.5
  p_high: 1.0
