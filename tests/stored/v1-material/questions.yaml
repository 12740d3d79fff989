extends: lora.yaml
questions: {data: mine.jsonl, share: 0.5, examples_per_prompt: 0}
filter: {rule: "rules.py:no_hats"}
