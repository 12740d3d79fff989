"""Finds the test question whose wording a question repeats, with the same numbers or with others."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

_PHRASE_WORDS = 5
_PHRASES_FOR_A_PART = 15  # a shorter question inside a longer one may be a stock sentence
_COMMONEST_PHRASE = 100  # one that more wordings have weighs too little to be worth looking up
_ADDED_SENTENCES = 3  # before or after a copy, such as an instruction
_LAYOUT = re.compile(r"\\(?:left|right|text\w*|math\w+|displaystyle|q?quad)\b|(?<=\d),(?=\d{3})|\*\*(?=[^\W\d])")
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # in Chinese, Japanese and Thai, each character is a word
_TOKEN = re.compile(rf"\d+(?:\.\d+)?|[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+|[-+=<>^/%]|(?<![*])\*(?=\s*[\d(])")
_SENTENCE_END = re.compile(r"(?<=[.?!:])\s+|\n+")
_SIGNS = str.maketrans("\N{MULTIPLICATION SIGN}\N{DIVISION SIGN}\N{MINUS SIGN}", "*/-")
_NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven")
_DIGITS = {word: str(value) for value, word in enumerate(_NUMBER_WORDS)}

Tokens = tuple[str, ...]


@dataclass(frozen=True)
class Overlap:
    benchmark_position: int
    share: float  # of the phrases
    same_numbers: bool
    position: int = 0  # among the questions of `overlaps`


def tokens_of(text: str) -> Tokens:
    """Return the words, numbers and signs. Case, spacing, punctuation and LaTeX's layout do not count."""
    text = unicodedata.normalize("NFKC", text).casefold().translate(_SIGNS).replace("\\dfrac", "\\frac")
    return tuple(_DIGITS.get(token, token) for token in _TOKEN.findall(_LAYOUT.sub("", text)))


def _wording(tokens: Tokens) -> Tokens:
    return tuple("#" if token[0].isdigit() else token for token in tokens)


def _numbers(tokens: Tokens) -> frozenset[tuple[str, int]]:
    counts = Counter(token for token in tokens if token[0].isdigit())
    return frozenset((number, repeat) for number, count in counts.items() for repeat in range(count))


def _phrases(wording: Tokens) -> np.ndarray:
    """Return a hash of each run of five words. A short text has none, and so must match whole."""
    runs = zip(*(wording[start:] for start in range(_PHRASE_WORDS)), strict=False)
    return np.fromiter(set(map(hash, runs)) if len(wording) > 2 * _PHRASE_WORDS else (), np.int64)


class QuestionIndex:
    def __init__(self, questions: Sequence[str]) -> None:
        self._copies: dict[int, int] = {}
        self._wordings: dict[int, int] = {}  # each one's number, by its hash
        self._variants: list[dict[frozenset[tuple[str, int]], int]] = []  # of each wording, positions by numbers
        phrases = [np.empty(0, np.int64)]
        for position, tokens in enumerate(map(tokens_of, questions)):
            if not tokens:
                continue
            self._copies.setdefault(hash(tokens), position)
            wording = _wording(tokens)
            number = self._wordings.setdefault(hash(wording), len(self._wordings))
            if number == len(self._variants):
                self._variants.append({})
                phrases.append(_phrases(wording))
            self._variants[number].setdefault(_numbers(tokens), position)
        order = np.argsort(hashes := np.concatenate(phrases))
        self._phrases = hashes[order]
        self._owners = np.repeat(np.arange(len(self._wordings)), list(map(len, phrases[1:])))[order]

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.bincount(self._owners, self._look_up(self._phrases)[2], len(self._variants))

    def _look_up(self, phrases: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return where each phrase's owners start, their count, and its weight. A shared template weighs little."""
        starts = np.searchsorted(self._phrases, phrases)
        counts = np.searchsorted(self._phrases, phrases, "right") - starts
        return starts, counts, 1 / np.maximum(counts, 1) ** 2

    def repeats(self, question: str) -> bool:
        found = self.nearest(question)
        return found is not None and found.same_numbers

    def nearest(self, question: str, threshold: float = 0.5) -> Overlap | None:
        """Return the best match whose share of phrases reaches `threshold`. One with the same numbers comes first."""
        if not self._copies:
            return None
        if (position := self._copied(question)) is not None:
            return Overlap(position, 1.0, True)
        tokens = tokens_of(question)
        wording, numbers = _wording(tokens), _numbers(tokens)
        shares, found = self._shares(wording), []
        same = self._wordings.get(hash(wording))
        if same is not None:  # it is no copy, so its numbers or their order differ
            shares.pop(same, None)
            if sum(map(str.isalpha, wording)) >= _PHRASE_WORDS:  # all bare sums are worded alike
                found.append(Overlap(min(self._variants[same].values()), 1.0, False))
        for other, share in shares.items():
            if share >= threshold:
                variants = self._variants[other]
                alike = [place for theirs, place in variants.items() if theirs <= numbers or numbers <= theirs]
                found.append(Overlap(min(alike or variants.values()), share, bool(alike)))
        return min(found, key=lambda each: (not each.same_numbers, -each.share, each.benchmark_position), default=None)

    def _copied(self, question: str) -> int | None:
        sentences = list(filter(None, map(tokens_of, _SENTENCE_END.split(question))))
        for start in range(min(_ADDED_SENTENCES + 1, len(sentences))):
            for end in range(len(sentences), max(start, len(sentences) - _ADDED_SENTENCES - 1), -1):
                key = hash(tuple(token for sentence in sentences[start:end] for token in sentence))
                if key in self._copies:
                    return self._copies[key]
        return None

    def _shares(self, wording: Tokens) -> dict[int, float]:
        starts, counts, weights = self._look_up(_phrases(wording))
        common: dict[int, float] = {}
        for start, count, weight in zip(starts.tolist(), counts.tolist(), weights.tolist(), strict=True):
            if count <= _COMMONEST_PHRASE:
                for owner in self._owners[start : start + count].tolist():
                    common[owner] = common.get(owner, 0) + weight
        own, shares = weights.sum(), {}
        for owner, weight in common.items():
            smaller, larger = sorted((own, self._sizes[owner]))
            shares[owner] = float(weight / max(smaller, min(larger, _PHRASES_FOR_A_PART)))
        return shares


def overlaps(questions: Sequence[str], benchmark: Sequence[str], threshold: float) -> Iterator[Overlap]:
    index = QuestionIndex(benchmark)
    for position, question in enumerate(questions):
        if found := index.nearest(question, threshold):
            yield replace(found, position=position)
