# Two rounds on a CPU on arithmetic that Reasoning Gym draws and checks. It needs the extra gym.
# docs/your-task.md is the guide, and docs/results.md has the figure to expect.
extends: smoke
model:
  prompt_format: plain
lora: {rank: 16, alpha: 32}

task: reasoning_gym
task_options:
  datasets:
    chain_sum: {min_terms: 2, max_terms: 3, min_digits: 1, max_digits: 2}
    gcd: {max_value: 60}
    products: {min_digits: 1, max_digits: 2}
questions:
  share: 1.0
  publish_text: true

answers:
  pattern: 'Answer:([^\n]*)'

solver:
  max_updates: 8
  prompts_per_update: 8
  completions_per_prompt: 8
  max_completion_tokens: 8
  temperature: 0.8
  stop: ["\n"]
  learning_rate: 2e-4
  kl_beta: 0.0
  prompts:
    system: ""
    prefill: "Answer:"
    examples:
      - question: "What is 31 + 12 - 5?"
        response: "Answer: 38"
      - question: "What is 13 * 4?"
        response: "Answer: 52"

voting:
  responses_per_question: 8
filter:
  p_low: 0.1  # the labels are true, so one right response is enough to learn from
  p_high: 0.9
curriculum:
  candidates: 240
  max_candidates: 240
