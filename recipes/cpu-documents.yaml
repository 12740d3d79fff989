# SmolLM2-360M learns the facts in your documents, with no labels and no second model.
# docs/your-material.md is the guide, and docs/results.md has the figure to expect.
extends: cpu-grammar
model:
  name: HuggingFaceTB/SmolLM2-360M-Instruct
  prompt_format: plain
rounds: 1  # raise it, and the same command goes on with what is still missed
subject: facts
lora:
  rank: 32
  alpha: 32
  target_modules: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]
  peft:  # the backward pass ends at the lowest
    layers_to_transform: [6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31]

documents:
  data: solar_system  # a bundled sample that a model wrote. Name your own file or folder here.
  passage_characters: 400
  enough_characters: 50  # about a sentence. Given more, a small model asks about the same fact every time.
  titles: true
  questions_per_passage: 16
  questions_per_reply: 4
  challenger_template: |-
    Text: {{passage}}
    {{request}}
  solver_template: |-
    Text: {{passage}}
    Question: {{question}}
  rewrite_template: |-
    Text: {{passage}}
    Say it in other words.
  examples:
    - passage: "Osprey ferry: It leaves from Pier 4 and carries 310 passengers. The ship was built in Bergen."
      question: How many passengers does the Osprey ferry carry?
      response: "Answer: 310"
      quiz:  # in the order of the text
        - {question: "From where does the Osprey ferry leave?", response: "Answer: Pier 4"}
        - {question: "How many passengers does the Osprey ferry carry?", response: "Answer: 310"}
        - {question: "In which city was the Osprey ferry built?", response: "Answer: Bergen"}
      rewrite: Bergen is where the Osprey ferry was built. 310 passengers fit on board, and Pier 4 is its starting point.
    - passage: "Valdor: After the flood of 1911, the guild of weavers paid for a new dam, because the council had no money."
      question: Who paid for the new dam in Valdor?
      response: "Answer: the guild of weavers"
      quiz:
        - {question: "In what year was there a flood in Valdor?", response: "Answer: 1911"}
        - {question: "Who paid for the new dam in Valdor?", response: "Answer: the guild of weavers"}
        - {question: "What did the weavers of Valdor pay for?", response: "Answer: a new dam"}
        - {question: "Why did the council of Valdor not pay for the dam?", response: "Answer: it had no money"}
      rewrite: The council of Valdor lacked money after the 1911 flood, so a new dam was funded by the guild of weavers.
    - passage: "Salt moss: The plant, first described by Ana Ruiz, stores water in hollow cells called cisterns, and so survives a drought."
      question: What are the hollow cells of salt moss called?
      response: "Answer: cisterns"
      quiz:
        - {question: "Who first described salt moss?", response: "Answer: Ana Ruiz"}
        - {question: "What does salt moss store in its hollow cells?", response: "Answer: water"}
        - {question: "What are the hollow cells of salt moss called?", response: "Answer: cisterns"}
        - {question: "What can salt moss survive by storing water?", response: "Answer: a drought"}
      rewrite: Cisterns are the hollow cells of salt moss, which Ana Ruiz described first. Their water lets it live through a drought.

challenger:
  max_updates: 0  # it is paid for votes that disagree, which a passage should prevent
  max_completion_tokens: 28  # for each question
  temperature: 0.8
  question_pattern: '^[^\n?]{15,}\?$'  # one question, without its answer
  prompts:
    system: You write quiz questions. Each has an answer of a few words.
    free: Ask about every fact.
    single: |-
      Practise: {{cause}} ({{skill}})
      Ask about every fact.
    stitched: |-
      Practise: {{cause}}; {{mastered_cause}} ({{skill}})
      Ask about every fact.
    examples_per_prompt: null
    examples:  # for the rehearsal, whose questions have no passage
      - question: Which composer wrote the opera Carmen?
      - question: What gas do plants take from the air?
      - question: In what year did the Berlin Wall fall?

solver:
  max_updates: 0
  supervised:
    epochs: 3
    problems_per_step: 12
    learning_rate: 1e-3
    replay: 0.5
  max_completion_tokens: 12
  temperature: 0.4
  stop: ["\n"]
  prompts:
    system: ""
    examples:
      - question: What is the capital of Kenya?
        response: "Answer: Nairobi"
      - question: Who wrote the novel Emma?
        response: "Answer: Jane Austen"
      - question: How many days does April have?
        response: "Answer: 30"

# The solver votes with the passage and trains without it, so a unanimous vote is a sure label and not an easy question.
voting:
  responses_per_question: 2
filter:
  p_low: 0.5
  p_high: 1.0
  tau: 1.0

curriculum:
  candidates: 2400
  max_candidates: 2400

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

runtime:
  completions_per_sampling_batch: 128
