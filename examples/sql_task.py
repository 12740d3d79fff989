"""A checker: the model writes an SQLite query, which is right if it returns the expected rows.

Each row of sql_questions.jsonl has a `question`, the script `db` that makes its database, and the expected `rows`.
From the root of the repository:

    diagevo run examples/sql.yaml
"""

import re
import sqlite3
from collections import Counter
from contextlib import closing

import diagevo

READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
MOST_STEPS, MOST_BYTES = 1_000_000, 1_000_000


class Sql(diagevo.Task):
    def extract_answer(self, response):
        query = re.search(r"\b(?:SELECT|WITH\s+(?:RECURSIVE\s+)?\w+\s*(?:\(|AS\b))[^;`]*", response, re.IGNORECASE)
        return query[0].strip() if query else None

    def score(self, problem, response):
        expected = Counter(map(tuple, problem.info["rows"]))
        with closing(sqlite3.connect(":memory:")) as database:
            database.executescript(problem.info["db"])
            # A model wrote the query. It may only read, and is limited by steps, so that load changes no score.
            database.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY)
            database.set_progress_handler(lambda: True, MOST_STEPS)
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MOST_BYTES)
            query = self.extract_answer(response)
            try:
                return float(
                    bool(query) and Counter(database.execute(query).fetchmany(expected.total() + 1)) == expected
                )
            except (sqlite3.Error, ValueError):
                return 0.0
