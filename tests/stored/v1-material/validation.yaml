# The learning rate is high enough to do harm.
extends: lora.yaml
rounds: 3
solver: {learning_rate: 0.02}
filter: {p_low: 0.1, p_high: 1, tau: 1}
evaluation: {data: sums.jsonl, prompts: solver, max_completion_tokens: 16}
stopping: {validation: held-out.jsonl, patience: null}
