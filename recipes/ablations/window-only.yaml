# The filter without its ratio test.
extends: qwen3-8b
filter:
  tau: 1.0
