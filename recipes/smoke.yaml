# Every stage of two rounds on a real model, in a few minutes on 2 CPU cores. It shows that an installation works.
# A model this small writes poor questions and poorer diagnoses; cpu-demo is the run to read.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
rounds: 2
subject: arithmetic

# A small model follows examples, not instructions.
challenger:
  max_updates: 1
  prompts_per_update: 1
  completions_per_prompt: 6
  max_completion_tokens: 40
  temperature: 0.9
  top_p: 0.95
  learning_rate: 5e-6
  question_pattern: '\d.*\?$'  # has a number, and ends with the question and not with its answer
  prompts:
    system: Reply with one {{subject}} question between <question> and </question>.
    free: Write one, with two small numbers.
    single: |-
      Skill: {{skill}}
      Practise: {{cause}}
      Write one, with two small numbers.
    stitched: |-
      Skill: {{skill}}
      Practise: {{cause}}
      Also use: {{mastered_cause}}
      Write one, with two small numbers.
    prefill: <question>
    examples:
      - question: Nora has 14 books and lends out 5. How many books does she have left?
      - question: Ravi buys 4 tickets for 6 dollars each. How much does he pay?
      - question: Lena picks 7 plums and 8 pears. How many fruits does she pick?
      - skill: Compare amounts
        cause: Subtract to find a difference
        question: Omar has 12 stamps and Ida has 7. How many more stamps does Omar have?
      - skill: Work with groups
        cause: Multiply to count equal groups
        question: Jude fills 3 boxes with 9 eggs each. How many eggs does he pack?

solver:
  max_updates: 1
  prompts_per_update: 4
  completions_per_prompt: 4
  max_completion_tokens: 40
  temperature: 0.7
  top_p: 0.95
  learning_rate: 5e-6
  prompts:
    system: Solve in one step. Put the answer in \boxed{}.
    examples:
      - question: Mia has 8 pens and loses 3. How many are left?
        response: 8 - 3 = 5. The answer is \boxed{5}.
      - question: Ben buys 2 bags of 6 figs. How many figs is that?
        response: 2 * 6 = 12. The answer is \boxed{12}.

voting:
  responses_per_question: 6

curriculum:
  candidates: 12
  min_questions: 4
  max_candidates: 36

diagnostician:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  max_completion_tokens: 160
  prompts:
    system: You are a tutor of {{subject}}. Name the skill that the student lacks. Reply in JSON.
    extract: |-
      Known causes: {{known_causes}}
      Question: {{question}}
      Right: {{agreeing_response}}
      Wrong: {{failed_response}}
    deduplicate: |-
      {{similar_causes}}
      Which of these says the same as: {{cause}}
    place: |-
      {{nodes}}
      Give the broader skill behind: {{cause}}
    merge: |-
      Merge these skills if they are the same.
      {{first}}
      {{second}}
    examples:
      extract:
        - user: |-
            Known causes: none
            Question: Ana has 9 shells. Bo has 4 fewer. How many does Bo have?
            Right: 9 - 4 = 5. The answer is \boxed{5}.
            Wrong: 9 + 4 = 13. The answer is \boxed{13}.
          assistant: >-
            {"divergence": "It computes 9 + 4 instead of 9 - 4.",
            "cause": "Choose subtraction rather than addition when one amount is fewer than another"}
        - user: |-
            Known causes: none
            Question: A van carries 3 crates of 8 melons. How many melons is that?
            Right: 3 * 8 = 24. The answer is \boxed{24}.
            Wrong: 3 + 8 = 11. The answer is \boxed{11}.
          assistant: >-
            {"divergence": "It computes 3 + 8 instead of 3 * 8.",
            "cause": "Choose multiplication rather than addition when several groups have the same size"}
      deduplicate:
        - user: |-
            C9: Add the amounts when two groups are joined
            Which of these says the same as: Divide an amount that is shared
          assistant: '{"comparison": "They differ.", "duplicate_of": null}'
      place:
        - user: |-
            none
            Give the broader skill behind: Change hours into minutes before adding them to a time in minutes
          assistant: '{"skill": "Convert between units of measurement so that quantities can be combined", "node": null}'

embedder:
  name: sentence-transformers/all-MiniLM-L6-v2

diagnosis:
  max_failures: 4

runtime:
  completions_per_sampling_batch: 96
  completions_per_backward_pass: 16
  activation_checkpointing: false
