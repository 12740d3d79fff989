extends: lora.yaml
labels: {rule: execute}
questions: {data: programs.jsonl, share: 1}
filter: {p_low: 0, p_high: 1}
