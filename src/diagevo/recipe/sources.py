"""The recipe's `questions` and `documents` sections."""

from typing import Annotated

from pydantic import Field

from diagevo.method.prompts import slots
from diagevo.method.settings import Count, NonNegative, Settings, Several, Share, Text
from diagevo.recipe.evaluation import FirstOption
from diagevo.tasks.settings import PassageSettings


class Source(Settings):
    data: Text | None = None
    split: Text | None = None
    """The split of a data set, or the sheet of a workbook. Null takes the only one, or `train`."""
    subset: Text | None = None
    """The subset of a data set on the Hub."""
    publish_text: bool = False
    """Whether releases may hold this text, and the questions and causes that were written from it."""


class Questions(Source):
    data: Text | None = None
    """A data file, a text file with a question a line, or a data set on the Hub. A `task` may draw instead."""
    share: Share = 0.5
    """Their share of each pool. At 1, which is the default under a `task`, the challenger is not asked."""
    examples_per_prompt: Annotated[int, Field(ge=0)] = 2
    """How many of them each of the challenger's prompts shows, as examples of the subject and style."""
    question_columns: Several = []
    """The columns that hold the question. Several are joined."""
    answer_column: Text | None = None
    """The column of answers, which only `labels.rule: gold` trains on. Null finds it by its usual names."""
    first_option: FirstOption | None = None
    """Whether a number as the answer to a choice counts from 0 or 1, or is an option's `text`."""
    max_characters: Count = 4000
    """A longer question is left out, with a warning."""


class Documents(PassageSettings, Source):
    data: Text | None = None
    """A document, a folder of them, a data file or a data set on the Hub. A run needs it."""
    column: Text | None = None
    """The column of a table that holds the text. Null finds it by its usual names."""
    passage_characters: Annotated[int, Field(ge=20, le=100_000)] = 1500
    """The longest that a passage may be."""
    enough_characters: Count | None = None
    """A text that is being cut gets a new passage after the sentence that reaches this length. Null fills each."""
    titles: bool = False
    """Start each passage with its document's title: a column `title`, a first Markdown heading, or the file's name."""
    questions_per_passage: Count | None = None
    """A pool has this many candidates for each passage, up to `curriculum.candidates`. Null always fills it."""
    rewrites: Annotated[int, Field(ge=0)] = 1
    """A supervised step trains on each passage, and on up to this many rewrites of it by the untrained model."""
    rewrite_template: Annotated[str, slots("passage")] = (
        "{{passage}}\n\nSay the same in other words, and in another order. Add nothing."
    )
    """The template that asks for a rewrite of `{{passage}}`."""
    rehearsal: NonNegative = 0.25
    """For each kept question, a supervised step imitates the untrained model on so many others, against forgetting."""
    passages_per_cause: Count = 20
    """A targeted question takes one of this many passages that suit its cause best, or of the best tenth if fewer."""
