# SmolLM2-135M learns to hand the arithmetic of story problems to Python, from a teacher that has the same tool.
# It runs on 40 bundled questions. Give your own, which need no answers, with --set questions.data=FILE.
# docs/tools.md is the guide, and docs/results.md has what is measured.
extends: smoke
rounds: 1
model:
  prompt_format: plain
lora: {rank: 32, alpha: 32}

questions:
  data: story_problems
  share: 1.0
  max_characters: 140  # this teacher is often wrong on longer ones

answers:
  pattern: 'Answer:([ $-]*\d[^\n]*)'
labels:
  rule: teacher
teacher:
  name: HuggingFaceTB/SmolLM2-1.7B-Instruct
  prompt_format: plain
  max_questions: 550
  prompts:
    system: ""
    user: "Question: {{question}}"
    examples:
      - question: Zoe fills 5 bags with 7 figs each. How many figs is that?
        response: "<call>python('5 * 7')</call>\n<result>35</result>\nAnswer: 35"
      - question: A bus has 21 riders. Then 6 get off and 4 get on. How many riders are on the bus?
        response: "<call>python('21 - 6 + 4')</call>\n<result>19</result>\nAnswer: 19"
      - question: Ben has 16 plums and picks 9 more. How many plums does he have?
        response: "<call>python('16 + 9')</call>\n<result>25</result>\nAnswer: 25"
      - question: Leo has 19 toy cars and finds 5 more. He puts 4 in each box. How many boxes does he fill?
        response: "<call>python('(19 + 5) / 4')</call>\n<result>6.0</result>\nAnswer: 6"
      - question: Ida scores 18 points and Tariq scores 31. How many more points does Tariq score?
        response: "<call>python('31 - 18')</call>\n<result>13</result>\nAnswer: 13"
      - question: A stall has 15 kites, but 7 are torn. It sells the rest for 3 dollars each. How much does it earn?
        response: "<call>python('(15 - 7) * 3')</call>\n<result>24</result>\nAnswer: 24"
      - question: A ticket costs 6 dollars. How many tickets can Ravi buy with 54 dollars?
        response: "<call>python('54 / 6')</call>\n<result>9.0</result>\nAnswer: 9"
      - question: A shelf holds 27 red cups and 15 blue cups. How many cups are on the shelf?
        response: "<call>python('27 + 15')</call>\n<result>42</result>\nAnswer: 42"
      - question: Mia has 8 pens and loses 3. How many pens are left?
        response: "<call>python('8 - 3')</call>\n<result>5</result>\nAnswer: 5"
      - question: There are 45 pupils in teams of 9. How many teams are there?
        response: "<call>python('45 / 9')</call>\n<result>5.0</result>\nAnswer: 5"
      - question: Ines picked 17 pears on Monday, 8 on Tuesday and 5 on Friday. How many pears did she pick?
        response: "<call>python('17 + 8 + 5')</call>\n<result>30</result>\nAnswer: 30"
      - question: Eva has 9 red hats and 14 green hats. She sells 6. How many hats are left?
        response: "<call>python('9 + 14 - 6')</call>\n<result>17</result>\nAnswer: 17"

solver:
  tools: [python]
  tool_use: {max_calls: 1, max_output_characters: 40}
  max_completion_tokens: 80  # each digit is a token
  stop: ["\n"]
  supervised:
    epochs: 2
    problems_per_step: 12
    learning_rate: 1e-3
  max_updates: 4
  prompts_per_update: 8
  completions_per_prompt: 6
  temperature: 1.0
  learning_rate: 5e-5
  kl_beta: 0.0
  prompts:  # it has fewer examples than the teacher, because every step of training reads them
    system: ""
    user: "Question: {{question}}"
    examples:
      - question: A bus has 21 riders. Then 6 get off and 4 get on. How many riders are on the bus?
        response: "<call>python('21 - 6 + 4')</call>\n<result>19</result>\nAnswer: 19"
      - question: A ticket costs 6 dollars. How many tickets can Ravi buy with 54 dollars?
        response: "<call>python('54 / 6')</call>\n<result>9.0</result>\nAnswer: 9"

voting:
  responses_per_question: 2  # the teacher labels, so these only measure the solver
filter:
  p_high: 1.0
curriculum:
  candidates: 550
  max_candidates: 550
stopping:
  holdout: 0.1  # the teacher's labels are dear

evaluation:
  max_completion_tokens: 80

runtime:
  completions_per_sampling_batch: 64
  completions_per_backward_pass: 12
