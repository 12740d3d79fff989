# Two rounds on a CPU on questions that are written from documents. docs/your-material.md is the guide.
extends: cpu-grammar
model:
  name: HuggingFaceTB/SmolLM2-360M-Instruct
subject: facts
lora: {rank: 8, alpha: 16}

documents:
  data: solar_system  # a bundled sample that a model wrote. Name your own file or folder here.
  passage_characters: 300
  challenger_template: |-
    {{request}}
    Text: {{passage}}
  solver_template: |-
    Text: {{passage}}
    Question: {{question}}
  examples:
    - passage: The Osprey ferry leaves from Pier 4 and carries 310 passengers. It was built in Bergen.
      question: In which city was the Osprey ferry built?
      response: "Answer: Bergen"
    - passage: The Corran footbridge is 72 metres long. Its deck is made of oak, and it opened in 1988.
      question: How long is the Corran footbridge?
      response: "Answer: 72 metres"

challenger:
  prompts_per_update: 2
  completions_per_prompt: 4
  temperature: 0.9
  learning_rate: 1e-4
  kl_beta: 0.0
  question_pattern: '^[^\n?]{15,}\?$'  # one question, without its answer
  prompts:
    system: You write quiz questions. Reply with one short question between <question> and </question>.
    free: Ask for one fact. Name the thing that you ask about.
    single: |-
      Practise: {{cause}} ({{skill}})
      Ask for one fact. Name the thing that you ask about.
    stitched: |-
      Practise: {{cause}}; {{mastered_cause}} ({{skill}})
      Ask for one fact. Name the thing that you ask about.
    examples_per_prompt: null
    examples: []

solver:
  max_updates: 2
  completions_per_prompt: 8
  max_completion_tokens: 12
  temperature: 0.8
  stop: ["\n"]
  learning_rate: 3e-4
  kl_beta: 0.0
  prompts:
    system: Answer in a few words.
    examples:
      - question: What is the capital of Kenya?
        response: "Answer: Nairobi"
      - question: How many days does April have?
        response: "Answer: 30 days"

# The solver votes with the passage and trains without it, so a unanimous vote is a sure label and not an easy question.
filter:
  p_low: 0.5
  p_high: 1.0

curriculum:
  candidates: 16
  max_candidates: 48

diagnostician:
  name: HuggingFaceTB/SmolLM2-360M-Instruct
  prompts:
    system: You are a tutor. Name what the student does not know. Reply in JSON.
    examples:
      extract:
        - user: |-
            Known causes: none
            Question: How long is the Corran footbridge?
            Right: Answer: 72 metres
            Wrong: Answer: 2 miles
          assistant: >-
            {"divergence": "It says 2 miles instead of 72 metres.",
            "cause": "Recall the size and the measurements of the Corran footbridge"}
        - user: |-
            Known causes: none
            Question: In which city was the Osprey ferry built?
            Right: Answer: Bergen
            Wrong: Answer: London
          assistant: >-
            {"divergence": "It says London instead of Bergen.",
            "cause": "Recall where the Osprey ferry and its parts come from"}
      place:
        - user: |-
            none
            Give the broader skill behind: Recall the year in which the Corran footbridge opened
          assistant: '{"skill": "Know the dates and the history of a building or a product", "node": null}'

# These apply once you name evaluation.data.
evaluation:
  prompts: solver
  max_completion_tokens: 12
