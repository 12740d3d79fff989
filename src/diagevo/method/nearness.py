"""Finds the questions that a cause stands for: those near its words, and near its examples.

Nothing here knows how a question was answered. A choice that did would make every cause look like a weakness.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from diagevo.method.memory import Cause

if TYPE_CHECKING:
    import numpy as np

Vectors = Callable[[list[str]], Any]  # returns a unit vector for each text, as the rows of a dense or sparse matrix

MOST_EXAMPLES = 8
MOST_QUESTIONS = 20_000  # that are compared at a time
_LONGEST_TEXT = 2000  # characters
# A question is a cause's own if it is at least so near, as a share of the cause's third nearest question, and of the
# question's nearest cause. Shares carry over between embedders, which a cosine does not.
_OF_THE_TOP, _OF_THE_NEAREST = 0.3, 0.75
# Chinese, Japanese and Thai have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+|[^\w\s]")


class Profile(NamedTuple):
    description: str
    examples: Sequence[str]  # distinct questions whose failures it explains


def profile_of(cause: Cause) -> Profile:
    return Profile(cause.description, list(dict.fromkeys(each.question for each in cause.evidence))[-MOST_EXAMPLES:])


def word_vectors(texts: list[str]) -> Any:
    """Return TF-IDF vectors, in which all numbers are one word."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    def words(text: str) -> list[str]:
        return ["0" if word.isdigit() else word for word in _WORD.findall(text.casefold())] or [""]

    return TfidfVectorizer(analyzer=words, sublinear_tf=True).fit_transform(texts)


def questions_of(profiles: Mapping[str, Profile], questions: Sequence[str], vectors: Vectors) -> dict[str, list[int]]:
    """Return for each cause the places of its questions. A question may have several causes, or none."""
    import numpy as np

    if not profiles or not questions:
        return {name: [] for name in profiles}
    texts = dict.fromkeys([*questions, *(text for each in profiles.values() for text in (each[0], *each.examples))])
    row_of = {text: row for row, text in enumerate(texts)}
    matrix, rows = vectors([text[:_LONGEST_TEXT] for text in texts]), np.array([row_of[each] for each in questions])

    def nearness(profile: Profile) -> "np.ndarray":
        def summed_cosines(anchors: Sequence[int]) -> "np.ndarray":
            return (matrix @ (matrix[anchors].T @ np.ones(len(anchors), matrix.dtype)))[rows]

        # An example is compared with the others alone. It would otherwise be near for having failed.
        examples = [row_of[each] for each in profile.examples]
        is_example = np.isin(rows, examples)
        to_examples = (summed_cosines(examples) - is_example) / np.maximum(len(examples) - is_example, 1)
        total = summed_cosines([row_of[profile.description]]) + to_examples
        return np.round(total - total.mean(), 5)

    nearest = np.zeros(len(questions))
    for profile in profiles.values():  # computed twice, so that no matrix of causes by questions is held
        nearest = np.maximum(nearest, nearness(profile))
    found = {}
    for name, profile in profiles.items():
        near = nearness(profile)
        least = np.maximum(_OF_THE_TOP * np.sort(near)[-3:][0], _OF_THE_NEAREST * nearest)
        found[name] = np.flatnonzero((near > 0) & (near >= least)).tolist()
    return found
