# Two rounds on a CPU whose labels come from running the challenger's programs. docs/your-material.md is the guide.
extends: smoke
model:
  name: HuggingFaceTB/SmolLM2-360M-Instruct
subject: Python
lora: {rank: 8, alpha: 16}

labels:
  rule: execute

challenger:
  prompts_per_update: 2
  completions_per_prompt: 4
  max_completion_tokens: 48
  learning_rate: 1e-4
  kl_beta: 0.0
  question_pattern: null
  prompts:
    system: Reply with a tiny {{subject}} function and one call of it, between <question> and </question>.
    free: Write a new one.
    single: |-
      Practise: {{cause}} ({{skill}})
      Write a new one.
    stitched: |-
      Practise: {{cause}}; {{mastered_cause}} ({{skill}})
      Write a new one.
    prefill: <question>def f(
    examples_per_prompt: 3
    examples:
      - question: "def f(x):\n    return x * 3 - 1\nf(4)"
      - question: "def f(word):\n    return word[1:].upper()\nf('plum')"
      - question: "def f(items):\n    return len(items) + items[0]\nf([5, 1, 2])"
      - question: "def f(a, b):\n    return max(a, b) - min(a, b)\nf(3, 9)"
      - question: "def f(text):\n    return text.count('a')\nf('banana')"
      - skill: Follow arithmetic
        cause: Round down in an integer division
        question: "def f(n):\n    return n // 4 + 1\nf(14)"
      - skill: Work with lists
        cause: Count the places of a list from zero
        question: "def f(items):\n    return items[1] * 2\nf([3, 7, 4])"
      - skill: Work with strings
        cause: Keep the order of the parts that are joined
        question: "def f(a, b):\n    return b + a\nf('up', 'set')"

solver:
  max_updates: 2
  completions_per_prompt: 6
  max_completion_tokens: 32
  learning_rate: 3e-4
  kl_beta: 0.0
  prompts:
    system: Put in the arguments, and give the value in \boxed{}.
    examples:
      - question: "```python\ndef f(x):\n    return x + 8\n```\nWhat does `f(5)` return?"
        response: 5 + 8 is \boxed{13}
      - question: "```python\ndef f(s):\n    return s[:2]\n```\nWhat does `f('kite')` return?"
        response: "'kite'[:2] is \\boxed{'ki'}"

# The labels are true, so a question that the solver seldom gets right is worth keeping.
filter:
  p_low: 0.1
  p_high: 0.9

curriculum:
  candidates: 24
  max_candidates: 60

diagnostician:
  name: HuggingFaceTB/SmolLM2-360M-Instruct
  prompts:
    examples:
      extract:
        - user: |-
            Known causes: none
            Question: def f(s): return s[1]. What does `f('oak')` return?
            Right: 'oak'[1] is \boxed{'a'}
            Wrong: 'oak'[1] is \boxed{'o'}
          assistant: >-
            {"divergence": "It takes 'o' instead of 'a'.",
            "cause": "Count the places of a string or a list from zero and not from one"}
        - user: |-
            Known causes: none
            Question: def f(n): return 2 + n * 3. What does `f(4)` return?
            Right: 2 + 4 * 3 is \boxed{14}
            Wrong: 2 + 4 * 3 is \boxed{18}
          assistant: >-
            {"divergence": "It adds first, and gets 18 instead of 14.",
            "cause": "Multiply before adding when an expression has both operators"}
      place:
        - user: |-
            none
            Give the broader skill behind: Leave out the last place of a slice
          assistant: '{"skill": "Take parts of strings and lists by their indexes and slices", "node": null}'

# These apply once you name evaluation.data.
evaluation:
  prompts: solver
  max_completion_tokens: 32
