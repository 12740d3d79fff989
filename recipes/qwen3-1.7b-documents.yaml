# Qwen3-1.7B-Base learns the facts in your documents on one 24 GB GPU, with no labels and no second model.
# Name them with --set documents.data=FOLDER.
extends: qwen3-4b-lora.yaml
memory: {rule: tested}
model:
  name: Qwen/Qwen3-1.7B-Base
rounds: 3
subject: facts from documents

documents:
  passage_characters: 600
  enough_characters: 200
  titles: true
  questions_per_passage: 24
  rewrites: 4

answers:
  equality: text

challenger:
  max_updates: 0  # it is paid for votes that disagree, which a passage should prevent
  max_completion_tokens: 96
  prompts:
    system: >-
      You write quiz questions on {{subject}}. Each asks for one fact, and has an answer of a few words, such as a name,
      a number or a term. Reply with one question between <question> and </question>, and do not give its answer.
    free: Write one question. Choose any fact, also a minor one.
    prefill: <question>

solver:
  max_updates: 0
  supervised: {epochs: 3, learning_rate: 2e-4}
  max_completion_tokens: 32
  temperature: 0.5
  prompts:
    system: Put only the answer, in as few words as possible, in \boxed{}.
    examples:
      - question: What is the capital of Kenya?
        response: \boxed{Nairobi}

# The solver votes with the passage and trains without it, so a unanimous vote is a sure label and not an easy question.
voting:
  responses_per_question: 4
filter:
  p_low: 0.5
  p_high: 1.0
