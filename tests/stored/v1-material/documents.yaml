extends: lora.yaml
documents:
  data: notes.jsonl
  challenger_template: "{{passage}} {{request}}"
  solver_template: "{{passage}} {{question}}"
filter: {p_low: 0.1, tau: 1}
solver: {max_completion_tokens: 24}
