# qwen3-4b-fast, with half of each pool from your own questions. Name them with --set questions.data=FILE.
extends: qwen3-4b-fast.yaml
questions:
  share: 0.5
