# Two rounds on a laptop's CPU, with questions and causes that are worth reading.
# The rounds are far too small to make the solver measurably better.
model:
  name: HuggingFaceTB/SmolLM2-360M-Instruct
rounds: 2
subject: arithmetic
lora: {rank: 16, alpha: 32}  # full fine-tuning would not fit in 8 GB

challenger:
  max_updates: 1
  prompts_per_update: 2
  completions_per_prompt: 4
  max_completion_tokens: 44
  temperature: 0.8
  top_p: 0.9
  learning_rate: 1e-4
  question_pattern: '\d.*\?$'  # has a number, and ends with the question and not with its answer
  prompts:
    # One-step problems: on longer ones this solver's majority is usually wrong, and so are the causes drawn from it.
    system: >-
      You write one-step {{subject}} story problems for young children. Give two whole numbers, then ask for an
      amount that must be calculated. Reply between <question> and </question>.
    free: Write the next one-step problem.
    single: |-
      Skill: {{skill}}
      Write a one-step problem that is solved by this rule: {{cause}}
    stitched: |-
      Skill: {{skill}}
      Write a two-step problem.
      Its first step is solved by this rule: {{mastered_cause}}
      Its second step is solved by this rule: {{cause}}
    prefill: <question>
    examples_per_prompt: 3  # a different three each time, or the questions all resemble the last example
    examples:
      - question: Nora has 14 books and lends out 5. How many books does she have left?
      - question: Ravi buys 4 tickets for 6 dollars each. How much does he pay?
      - question: Hugo packs 36 eggs equally into 3 trays. How many eggs are in each tray?
      - question: Lena has 20 stickers. Omar has 7 fewer than Lena. How many stickers does Omar have?
      - question: Mei needs 25 chairs and has 13. How many more chairs does she need?
      - question: Kofi ran 6 laps. Sara ran 3 times as many laps. How many laps did Sara run?
      - question: Ines picked 17 plums in the morning and 8 at noon. How many plums did she pick?
      - skill: Compare two amounts
        cause: Subtract the smaller amount from the larger to find how many more there are
        question: Tariq scores 31 points and Ida scores 18 points. How many more points does Tariq score?
      - skill: Work with equal groups
        cause: Divide the total amount by the number of groups when items are shared equally
        question: Rosa shares 28 cherries equally among 4 friends. How many cherries does each friend get?
      - skill: Work with equal groups
        cause: Multiply the number of groups by the number of items in each group
        question: Jude bakes 3 trays with 8 buns on each tray. How many buns does he bake?
      - skill: Follow changes to an amount
        cause: Add the amount that is received to the starting amount
        question: Priya has 18 beads and is given 6 more. How many beads does she have now?

solver:
  max_updates: 2
  prompts_per_update: 5
  completions_per_prompt: 4
  max_completion_tokens: 56
  temperature: 1.0
  top_p: 0.95
  learning_rate: 1e-4
  prompts:
    system: Solve the problem briefly. Put the final answer in \boxed{}.
    examples:
      - question: Mia has 8 pens and loses 3. How many are left?
        response: She has 8 - 3 = 5 left. The answer is \boxed{5}.
      - question: Ben has 6 plums and picks 4 more. How many does he have?
        response: He has 6 + 4 = 10 plums. The answer is \boxed{10}.
      - question: Zoe fills 2 bags with 7 figs each. How many figs is that?
        response: The bags hold 2 * 7 = 14 figs. The answer is \boxed{14}.

voting:
  responses_per_question: 8
  candidates_per_cause: 4  # a CPU has no time to vote on all of them

filter:
  p_low: 0.5  # for a model this small, two or three votes of eight are mostly chance

curriculum:
  candidates: 32
  min_questions: 6
  max_candidates: 44

diagnostician:
  name: HuggingFaceTB/SmolLM2-1.7B-Instruct
  max_completion_tokens: 160
  prompts:
    system: >-
      You are a tutor of {{subject}} who keeps a list of general rules. A rule has about twelve words and speaks of
      items, groups and amounts, never of the things in one story. Reply in JSON.
    # With the correct solution last, the model states the rule and not the mistake.
    extract: |-
      Known causes: {{known_causes}}
      Problem: {{question}}
      Wrong solution: {{failed_response}}
      Correct solution: {{agreeing_response}}
      Give the rule in terms of items and amounts.
    deduplicate: |-
      {{similar_causes}}
      Is this new rule the same as one of them? {{cause}}
    place: |-
      {{nodes}}
      Name the skill for this new rule. Is it listed? {{cause}}
    merge: |-
      A: {{first}}
      B: {{second}}
      If A and B are one skill, name it.
    examples:
      extract:
        - user: |-
            Known causes: C4: Convert hours into minutes before adding them to a time in minutes
            Problem: A film lasts 2 hours and 10 minutes. How many minutes is that?
            Wrong solution: 2 + 10 = 12. The answer is \boxed{12}.
            Correct solution: 2 * 60 + 10 = 130. The answer is \boxed{130}.
            Give the rule in terms of items and amounts.
          assistant: >-
            {"divergence": "The wrong solution has 2 + 10. It should have 2 * 60 + 10, because the hours must become
            minutes.", "cause": "C4"}
        - user: |-
            Known causes: none
            Problem: Ana has 9 shells. Bo has 4 fewer. How many does Bo have?
            Wrong solution: Bo has 9 + 4 = 13. The answer is \boxed{13}.
            Correct solution: Bo has 9 - 4 = 5. The answer is \boxed{5}.
            Give the rule in terms of items and amounts.
          assistant: >-
            {"divergence": "The wrong solution has 9 + 4. It should have 9 - 4, because fewer means a smaller amount.",
            "cause": "Subtract the difference when one amount is described as fewer than another"}
        - user: |-
            Known causes: C7: Round a quotient up when the leftover needs a whole container too
            Problem: A van carries 3 crates of 8 melons and sells 5. How many remain?
            Wrong solution: It carries 3 * 8 = 24. The answer is \boxed{24}.
            Correct solution: It carries 3 * 8 = 24. Then 24 - 5 = 19 remain. The answer is \boxed{19}.
            Give the rule in terms of items and amounts.
          assistant: >-
            {"divergence": "The wrong solution stops at 24. It should go on to 24 - 5, because some are sold.",
            "cause": "Apply every change that the story describes before giving the final amount"}
        - user: |-
            Known causes: none
            Problem: A rope of 20 metres is cut into 4 equal pieces. How long is each?
            Wrong solution: Each is 20 - 4 = 16. The answer is \boxed{16}.
            Correct solution: Each is 20 / 4 = 5. The answer is \boxed{5}.
            Give the rule in terms of items and amounts.
          assistant: >-
            {"divergence": "The wrong solution has 20 - 4. It should have 20 / 4, because the pieces are equal.",
            "cause": "Divide the total amount by the number of groups when items are split equally"}
      deduplicate:
        - user: |-
            C12: Add the amounts when two groups are joined
            Is this new rule the same as one of them? Divide the amount when it is shared by groups
          assistant: '{"comparison": "It divides, but C12 adds. They differ.", "duplicate_of": null}'
        - user: |-
            C15: Round up when a leftover needs a container
            C18: Convert hours into minutes before adding times
            Is this new rule the same as one of them? Change hours to minutes to find a total time
          assistant: '{"comparison": "It converts, and C18 converts. They match.", "duplicate_of": "C18"}'
        - user: |-
            C13: Multiply the sides to find an area
            Is this new rule the same as one of them? Add the sides to find a perimeter
          assistant: '{"comparison": "It adds, but C13 multiplies. They differ.", "duplicate_of": null}'
        - user: |-
            C14: Add the amount that is received to the starting amount
            Is this new rule the same as one of them? Add the items that are gained to the original number
          assistant: '{"comparison": "It adds a gain, and C14 adds a gain. They match.", "duplicate_of": "C14"}'
      place:
        - user: |-
            N6: Use division to share items (for example: Divide the total by the number of people)
            Name the skill for this new rule. Is it listed? Add the amounts when two groups are joined
          assistant: '{"skill": "Use addition to find the total when amounts are joined or increased", "node": null}'
        - user: |-
            N7: Use conversion to change units (for example: Turn hours into minutes)
            N8: Use rounding to give whole answers (for example: Round down when a part is of no use)
            Name the skill for this new rule. Is it listed? Round up when a leftover needs a container
          assistant: '{"skill": "Use rounding to give whole answers when a result has a remainder", "node": "N8"}'
        - user: |-
            N8: Use rounding to give whole answers (for example: Round down when a part is of no use)
            Name the skill for this new rule. Is it listed? Convert hours into minutes before adding times
          assistant: '{"skill": "Use conversion to work with amounts that are given in different units", "node": null}'
      merge:
        - user: |-
            A: Convert between units of time
            B: Change units of length
            If A and B are one skill, name it.
          assistant: '{"merged_label": "Work with units of measurement in problems that mix different units"}'
        - user: |-
            A: Use addition to join amounts
            B: Use division to share amounts
            If A and B are one skill, name it.
          assistant: '{"merged_label": null}'

embedder:
  name: sentence-transformers/all-MiniLM-L6-v2

diagnosis:
  max_failures: 8

# So that the report can say whether the rounds helped. Sampled, as the solver is trained.
evaluation:
  data: story_problems
  prompts: solver
  max_completion_tokens: 56
  responses_per_question: 2

runtime:
  completions_per_sampling_batch: 96
  completions_per_backward_pass: 12
  activation_checkpointing: false
  low_memory_diagnostician: true
