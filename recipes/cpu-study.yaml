# A CPU run on the paper's majority labels. docs/results.md says what it does and does not teach.
extends: cpu-demo
lora:
  rank: 8
  alpha: 16

challenger:
  max_updates: 2
  learning_rate: 1e-4
  kl_beta: 0.0
  prompts:
    examples_per_prompt: 2

solver:
  max_updates: 8
  prompts_per_update: 4
  completions_per_prompt: 6
  max_completion_tokens: 32
  top_p: 0.99
  stop: ["}"]
  learning_rate: 3e-4
  kl_beta: 0.0  # a reference model would add a forward pass to every update
  prompts:
    # Half as long as the sentences of cpu-demo, and less accurate. It is what leaves a CPU the time to train.
    system: Solve with one equation.
    examples:
      - question: Mia has 8 pens and loses 3. How many are left?
        response: 8 - 3 = \boxed{5}
      - question: Zoe fills 2 bags with 7 figs each. How many figs is that?
        response: 2 * 7 = \boxed{14}
      - question: Ben has 16 plums and picks 9 more. How many does he have?
        response: 16 + 9 = \boxed{25}
      - question: Hugo packs 36 eggs equally into 3 trays. How many are in each tray?
        response: 36 / 3 = \boxed{12}

voting:
  responses_per_question: 6

filter:
  p_low: 0.25  # the paper's

curriculum:
  candidates: 72
  min_questions: 29
  max_candidates: 112

diagnostician:
  name: HuggingFaceTB/SmolLM2-360M-Instruct

diagnosis:
  max_failures: 6

evaluation:
  max_completion_tokens: 32
  responses_per_question: 4

runtime:
  completions_per_backward_pass: 24
