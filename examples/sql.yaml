# One round of sql_task.py on a CPU. Run it from the root of the repository.
extends: smoke
rounds: 1
subject: SQL
task: examples/sql_task.py:Sql
questions:
  data: examples/sql_questions.jsonl

solver:
  max_completion_tokens: 32
  stop: [";"]
  prompts:
    system: Reply with one SQLite query.
    examples:
      - question: Table cars(model, colour, doors). List the model of all cars whose colour is 'red'.
        response: SELECT model FROM cars WHERE colour = 'red';
      - question: Table songs(name, band, seconds). How many songs have seconds below 90?
        response: SELECT COUNT(*) FROM songs WHERE seconds < 90;

filter: {p_low: 0.1}  # one passing response is enough to learn from
curriculum: {candidates: 30, max_candidates: 30}
