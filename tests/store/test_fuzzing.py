"""The parsers that the project wrote, on mangled input. `--hypothesis-profile fuzz` searches far longer, unseeded."""

import io
import json
import random
from contextlib import suppress

import pandas as pd
import pytest
from helpers import STORED, boxed, draw_targets
from hypothesis import given
from hypothesis import strategies as st

from diagevo import InputError, extract_answer, load_memory
from diagevo.commands.grading import grade
from diagevo.commands.samples import Reading, answer_patterns, read_samples
from diagevo.method.diagnosis import prompts as schemas
from diagevo.method.diagnosis.diagnostician import Diagnostician
from diagevo.method.diagnosis.prompts import DiagnosticianPrompts
from diagevo.method.protocols import Completion, Sampling
from diagevo.method.targeting import Targeting, describe
from diagevo.recipe.reading import dump_recipe, load_recipe
from diagevo.tasks.grading.extraction import marked_answer
from diagevo.tasks.questions import extract_question

PIECES = [
    *"{}[]()\"',;:\t\n\r\\$#*&!|>-%?~ \x00\ufeff\u2028é0",
    *(r"\boxed{", r"\fbox", "<question>", "</question>", "####", "A:", r"\ud800", "null", "NaN", "1e999", "true"),
    *("&a ", "*a", "<<:", "!!set ", "!!binary ", "---", "extends: "),
    "9" * 5000,
]
NOISE = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=30).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | NOISE | st.just("\ud800") | st.just(10**400),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["role", "content", "text"]), inner),
    max_leaves=5,
)
ROWS = [{"question": "Two?", "answer": "2", "responses": boxed(2, 3)}, {"question": "Six?", "responses": boxed(6, 6)}]
PHRASE = "Add the amounts with care when the story has two small groups"


@st.composite
def mangled(draw, content):
    """The bytes with a few stretches cut out or replaced."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        patch = draw(st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=2))
        content = content[:start] + patch + content[start + draw(st.sampled_from([0, 1, 5, 40, len(content)])) :]
    return content


@st.composite
def altered(draw, value):
    """The JSON value with one of its parts replaced."""
    if not value or not isinstance(value, dict | list) or not draw(st.integers(0, 9)):
        return draw(VALUES)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    copy[key] = draw(altered(value[key]))
    return copy


def broken_json(value):
    return mangled(json.dumps(value).encode()) | altered(value).map(lambda each: json.dumps(each).encode())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@given(NOISE)
def test_an_extracted_question_is_the_trimmed_text_of_its_one_block(noise):
    for output in (noise, f"<question>{noise}</question>"):
        if (question := extract_question(output)) is not None:
            assert question == question.strip() != ""
            assert question in output.partition("<question>")[2].partition("</question>")[0]


@given(NOISE, st.integers())
def test_the_last_answer_wins_whatever_came_before(noise, number):
    assert (found := extract_answer(noise)) is None or found == found.strip() != ""
    assert extract_answer(f"{noise}. So it is \\boxed{{{number}}}") == str(number)
    assert marked_answer(f"{noise}\nAnswer: {number}", answer_patterns(["Answer:"], None)) == str(number)


@given(broken_json({"divergence": "They differ.", "cause": PHRASE}))
def test_a_diagnosticians_reply_is_usable_and_storable_or_else_counted(reply):
    class Scripted:
        def sample(self, prompts, sampling):
            return [[Completion(reply.decode(errors="replace"))]]

    diagnostician = Diagnostician(Scripted(), DiagnosticianPrompts(), Sampling(9, 0, 1), "sums")
    values = dict.fromkeys(("question", "agreeing_response", "failed_response", "known_causes"), "")
    [found] = diagnostician.ask("extract", [(schemas.extract_schema(["C1"]), values)])
    assert diagnostician.unusable_replies.total() == (found.content is None)
    if found.content:
        assert len(found.content["divergence"].encode()) <= 1200
        assert found.content["cause"] in (None, "C1") or 2 <= len(found.content["cause"].split()) <= 20


@given(content=broken_json(json.loads((STORED / "v1/round-001/memory.json").read_text())))
def test_a_memory_is_refused_or_can_be_used_and_stored_again(folder, content):
    (path := folder / "memory.json").write_bytes(content)
    try:
        memory = load_memory(path)
    except InputError as error:
        assert "memory.json" in str(error)
        return
    assert len(describe(memory, draw_targets(memory, Targeting(), 20, random.Random(0)))) == 20
    memory.save(path)
    assert load_memory(path) == memory


def _parquet():
    pd.DataFrame(ROWS).to_parquet(buffer := io.BytesIO(), compression=None)
    return buffer.getvalue()


@given(
    file=st.tuples(st.just("a.json"), broken_json(ROWS))
    | st.tuples(
        st.just("a.json"),
        altered([ROWS[0] | {"options": ["x", "y"], "answer": "A"}]).map(lambda v: json.dumps(v).encode()),
    )
    | st.tuples(st.just("a.csv"), mangled(pd.DataFrame(ROWS).to_csv().encode()))
    | st.tuples(st.just("a.csv"), mangled(pd.DataFrame(ROWS).to_csv(sep=";").encode("utf-16")))
    | st.tuples(st.just("a.parquet"), mangled(_parquet()))
)
def test_a_sample_file_is_refused_by_name_or_gives_storable_samples(folder, file):
    (path := folder / file[0]).write_bytes(file[1])
    try:
        samples = read_samples(path, Reading())
    except InputError as error:
        assert path.name in str(error)
        return
    assert all(sample.question.asked.encode() and len(sample.answers) == len(sample.responses) for sample in samples)
    assert all(each.failed_response.encode() and each.agreeing_response.encode() for each in grade(samples).failures)


RECIPE = {"model": {"name": "m"}, "solver": {"learning_rate": 1e-6, "stop": ["x"]}, "evaluation": {"tasks": "gsm8k"}}


@given(content=mangled(b"model:\n  name: m\nsolver: &s {learning_rate: 1e-6}\nchallenger: *s\n") | broken_json(RECIPE))
def test_a_recipe_is_refused_or_survives_being_stored(folder, content):
    (path := folder / "a.yaml").write_bytes(content)
    recipe = None
    with suppress(InputError):
        recipe = load_recipe(path)
    if recipe:
        path.write_text(dump_recipe(recipe), encoding="utf-8")
        assert load_recipe(path) == recipe
