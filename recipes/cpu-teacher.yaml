# SmolLM2-1.7B teaches SmolLM2-135M on your own story problems, which need no answers.
# Name them with --set questions.data=FILE. docs/teaching.md is the guide, and docs/results.md has what is measured.
extends: cpu-expressions
rounds: 2  # raise it, and the same command goes on with new questions
lora:
  rank: 32
  peft: {layers_to_transform: null}

questions:
  max_characters: 140  # this teacher is often wrong on longer ones, and the solver learns little from them

answers:
  pattern: 'Expression:([ *$(-]*\d[^=\n]*)'  # it starts with a number, so that a refusal is no label
labels:
  rule: teacher
teacher:
  name: HuggingFaceTB/SmolLM2-1.7B-Instruct
  prompt_format: plain
  max_questions: 600  # in a round. A fifth of the first round's are held out.

solver:
  max_updates: 0
  max_completion_tokens: 28  # each digit is a token
  supervised:
    epochs: 2
    problems_per_step: 12
    learning_rate: 1e-3
    replay: 0.5

voting:
  responses_per_question: 2  # they only supply the memory with failures

curriculum:
  candidates: 600
  max_candidates: 600

runtime:
  completions_per_sampling_batch: 96  # a batch reads the examples once, and takes the teacher 3 GB
  completions_per_backward_pass: 12
