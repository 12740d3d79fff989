# A subject outside mathematics, at the size of smoke: the forms of English words. Answers are words, and not in a box.
extends: smoke
subject: English grammar

answers:
  pattern: 'Answer: *([^\n]+)'
  equality: text

challenger:
  max_completion_tokens: 24
  temperature: 1.0
  question_pattern: '^[^\n]*"\w+"[^\n]*\?$'  # one line that asks about a quoted word
  prompts:
    free: Write one about the form of a word.
    single: |-
      Skill: {{skill}}
      Practise: {{cause}}
      Write one about the form of a word.
    stitched: |-
      Skill: {{skill}}
      Practise: {{cause}}
      Also use: {{mastered_cause}}
      Write one about the form of a word.
    examples_per_prompt: 4
    examples:
      - question: What is the past tense of "swim"?
      - question: What is the plural of "knife"?
      - question: What is the comparative of "heavy"?
      - question: What is the past participle of "break"?
      - question: What is the plural of "tooth"?
      - question: What is the past tense of "teach"?
      - skill: Form the tenses of verbs
        cause: Change the vowel of an irregular verb
        question: What is the past tense of "drink"?
      - skill: Form the plurals of nouns
        cause: Change a final y before adding an ending
        question: What is the plural of "city"?
      - skill: Compare with adjectives
        cause: Double a final consonant before adding an ending
        question: What is the comparative of "thin"?

solver:
  max_completion_tokens: 10
  temperature: 1.0
  prompts:
    system: Reply with one word.
    prefill: "Answer:"
    examples:
      - question: What is the past tense of "ride"?
        response: "Answer: rode"
      - question: What is the plural of "wolf"?
        response: "Answer: wolves"

curriculum:
  candidates: 24
  max_candidates: 72

diagnostician:
  prompts:
    examples:
      extract:
        - user: |-
            Known causes: none
            Question: What is the past tense of "sing"?
            Right: Answer: sang
            Wrong: Answer: singed
          assistant: >-
            {"divergence": "It writes singed instead of sang.",
            "cause": "Change the vowel of an irregular verb instead of adding the regular ending"}
        - user: |-
            Known causes: none
            Question: What is the plural of "leaf"?
            Right: Answer: leaves
            Wrong: Answer: leaf
          assistant: >-
            {"divergence": "It writes leaf instead of leaves.",
            "cause": "Give the form that is asked for instead of repeating the word unchanged"}
      deduplicate:
        - user: |-
            C9: Double a final consonant before an ending
            Which of these says the same as: Put an adverb after its verb
          assistant: '{"comparison": "They differ.", "duplicate_of": null}'
      place:
        - user: |-
            none
            Give the broader skill behind: Change a final y before adding the ending of the plural
          assistant: '{"skill": "Spell the forms of a word when an ending changes its last letters", "node": null}'
