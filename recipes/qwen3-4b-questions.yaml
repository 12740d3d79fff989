# qwen3-4b, with half of each pool from your own questions. Name them with --set questions.data=FILE.
extends: qwen3-4b.yaml
memory: {rule: tested}
questions:
  share: 0.5
