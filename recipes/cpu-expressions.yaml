# Two rounds on a CPU on your own unlabelled story problems. Name them with --set questions.data=FILE.
# Score it on held-out questions: in docs/results.md, its model drifts towards adding and gets worse.
extends: smoke
model:
  prompt_format: plain  # this model does better without its chat template
lora:
  target_modules: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]
  peft:
    layers_to_transform: [18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29]  # the backward pass ends at the lowest

questions:
  share: 0.9
  examples_per_prompt: 1
  max_characters: 300

answers:
  pattern: 'Expression:([^=\n]*)'
labels:
  rule: expression

challenger:
  learning_rate: 1e-4
  kl_beta: 0.0
  prompts:
    examples_per_prompt: 1

solver:
  max_updates: 20
  prompts_per_update: 12
  completions_per_prompt: 10
  max_completion_tokens: 16
  temperature: 1.0
  top_p: 0.95
  stop: ["\n", "="]
  learning_rate: 4e-4
  trl: {lr_scheduler_type: linear}
  kl_beta: 0.0
  prompts:
    system: ""
    user: "Question: {{question}}"
    prefill: "Expression:"
    examples:
      - question: Zoe fills 5 bags with 7 figs each. How many figs is that?
        response: 'Expression: 5 * 7'
      - question: A bus has 21 riders. Then 6 get off and 4 get on. How many riders are on the bus?
        response: 'Expression: 21 - 6 + 4'
      - question: Ben has 16 plums and picks 9 more. How many plums does he have?
        response: 'Expression: 16 + 9'
      - question: Leo has 19 toy cars and finds 5 more. He puts 4 in each box. How many boxes does he fill?
        response: 'Expression: (19 + 5) / 4'
      - question: Ida scores 18 points and Tariq scores 31. How many more points does Tariq score?
        response: 'Expression: 31 - 18'
      - question: A stall has 15 kites, but 7 are torn. It sells the rest for 3 dollars each. How much does it earn?
        response: 'Expression: (15 - 7) * 3'
      - question: A ticket costs 6 dollars. How many tickets can Ravi buy with 54 dollars?
        response: 'Expression: 54 / 6'
      - question: A shelf holds 27 red cups and 15 blue cups. How many cups are on the shelf?
        response: 'Expression: 27 + 15'
      - question: Mia has 8 pens and loses 3. How many pens are left?
        response: 'Expression: 8 - 3'
      - question: There are 45 pupils in teams of 9. How many teams are there?
        response: 'Expression: 45 / 9'
      - question: Ines picked 17 pears on Monday, 8 on Tuesday and 5 on Friday. How many pears did she pick?
        response: 'Expression: 17 + 8 + 5'
      - question: Eva has 9 red hats and 14 green hats. She sells 6. How many hats are left?
        response: 'Expression: 9 + 14 - 6'

voting:
  responses_per_question: 16

filter:
  p_low: 0.06  # one vote. The labels that the solver seldom finds teach it most.
  p_high: 1.0
  tau: 1.0  # the ratio test would drop the questions of the rarer operators

curriculum:
  candidates: 360
  max_candidates: 360

evaluation:
  prompts: solver
  max_completion_tokens: 32

runtime:
  completions_per_sampling_batch: 384
  completions_per_backward_pass: 120
