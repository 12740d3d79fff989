"""Finds curriculum questions that repeat a benchmark's wording, with the same numbers or with others."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

_PHRASE_WORDS = 5
_PHRASES_FOR_A_PART = 15  # a shorter question inside a longer one may be a stock sentence
_CHUNK = 512
_LAYOUT = re.compile(r"\\(?:left|right|text\w*|math\w+|displaystyle|q?quad)\b|(?<=\d),(?=\d{3})")
_TOKEN = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+|[-+=<>^/]")


@dataclass(frozen=True)
class Overlap:
    position: int  # among the questions
    benchmark_position: int
    share: float  # of the phrases
    same_numbers: bool


def _tokens(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text).casefold().replace("\\dfrac", "\\frac")
    return _TOKEN.findall(_LAYOUT.sub("", text))


def _phrases(text: str) -> list[str]:
    """Return the runs of five words, in which all numbers are alike. A short text is one phrase, with its numbers."""
    tokens = _tokens(text)
    if len(tokens) <= 2 * _PHRASE_WORDS:
        return [" ".join(tokens)] if tokens else []
    masked = ["#" if token[0].isdigit() else token for token in tokens]
    return [" ".join(masked[start : start + _PHRASE_WORDS]) for start in range(len(masked) - _PHRASE_WORDS + 1)]


def _numbers(text: str) -> set[str]:
    return {token for token in _tokens(text) if token[0].isdigit()}


def overlaps(questions: Sequence[str], benchmark: Sequence[str], threshold: float) -> Iterator[Overlap]:
    """Yield for each question the benchmark question that shares most phrases with it, if they reach `threshold`."""
    texts = [*questions, *benchmark]
    if not questions or not any(map(_phrases, texts)):
        return
    counts = CountVectorizer(analyzer=_phrases, binary=True).fit_transform(texts)
    sizes, theirs = np.asarray(counts.sum(axis=1)).ravel(), counts[len(questions) :].T.tocsr()
    for start in range(0, len(questions), _CHUNK):
        common = counts[start : min(start + _CHUNK, len(questions))] @ theirs
        for position, row in enumerate(common, start):
            own, other = sizes[position], sizes[len(questions) + row.indices]
            shares = row.data / np.maximum(
                np.minimum(own, other), np.minimum(np.maximum(own, other), _PHRASES_FOR_A_PART)
            )
            if len(shares) and shares.max() >= threshold:
                best = {
                    int(index): _same_numbers(questions[position], benchmark[index])
                    for index in row.indices[shares == shares.max()]
                }
                match = min(best, key=lambda index: (not best[index], index))
                yield Overlap(position, match, float(shares.max()), best[match])


def _same_numbers(a: str, b: str) -> bool:
    shorter, longer = sorted((a, b), key=len)
    return _numbers(shorter) <= _numbers(longer)
