# The challenger is never trained. It still gets the memory in its prompts.
extends: qwen3-8b
challenger:
  max_updates: 0
