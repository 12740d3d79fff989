"""A new reward: the challenger earns less for a question that resembles one of an earlier round.

    diagevo run smoke --output-dir runs/new-reward --set challenger.reward=examples/new_reward.py:novel

The built-in reward only penalises repetition within one batch.
"""

import diagevo


def novel(questions: list[str | None], tallies: list[diagevo.Tally | None], context) -> list[float]:
    """Return a reward for each question of the global batch. A malformed output's question and tally are None."""
    rewards = diagevo.diagevo_reward(questions, tallies, context)
    earlier = [words(question) for question in context.earlier_questions]
    return [
        reward * (1 - max((overlap(words(question), other) for other in earlier), default=0)) if question else reward
        for question, reward in zip(questions, rewards, strict=True)
    ]


def words(question: str) -> set[str]:
    return set(question.lower().split())


def overlap(a: set[str], b: set[str]) -> float:
    return len(a & b) / len(a | b)
