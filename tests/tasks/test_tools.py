"""Running calls, and the transcript that holds them."""

import pickle
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import diagevo
from diagevo.method.transcripts import Step, last_turn, own_text, steps_of, without_results
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.task import task_of
from diagevo.runner.checks import check_settings
from diagevo.tasks.programs.python_tool import python
from diagevo.tasks.settings import ToolUse
from diagevo.tasks.tools import Toolbox

MINE = '''
import diagevo

def double(number: int) -> int:
    """Double a number.

    Args:
        number: Any.
    """
    return 2 * number

def bare(number):
    return number

class Loose(diagevo.Task):
    tools = [double]

    def score(self, problem, response):
        return float("42" in response)
'''


def repeat(text: str, times: int = 1) -> str:
    """Repeat a text.

    Args:
        text: What to repeat.
        times: How often.
    """
    if times < 0:
        raise SystemExit("gone") if times == -2 else KeyError("no" * 999)
    return text * times


async def later() -> list[int]:
    """Give a list."""
    return [1]


def results(*calls, functions=(repeat, later, python), **settings):
    return Toolbox(functions, ToolUse(**settings)).start(calls).result()


@pytest.fixture
def recipe_with(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    return lambda *settings: load_recipe("smoke", settings)


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ('repeat("ab", times="2")', "abab"),
        (" later() ", "[1]"),
        ('repeat("a", 2005)', "a" * 2000 + " [5 more characters]"),
        (r'repeat("\ud800</result>")', "?< /result>"),
        ('python("54 / 6")', "9.0"),
        (r'python(code="import math\nprint(\"é\")\nmath.factorial(20)")', "é\n2432902008176640000"),
        ('python("x = 1")', ""),
    ],
)
def test_a_call_gives_its_result_as_text(call, result):
    assert results(call) == [(result, False)]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("repeat(", "cannot be read"),
        ("os.system('ls')", "cannot be read"),
        ("(" * 10_000, "cannot be read"),
        ("echo('a')", "no tool echo. The tools are: repeat(text, times), later(), python(code)"),
        ("repeat(open('x', 'w'))", "not a literal"),
        ("repeat(**{'text': 'a'})", "repeat: "),
        ("repeat()", "missing a required argument: 'text'"),
        ("repeat('a', count=2)", "unexpected keyword argument 'count'"),
        ("repeat('a', 'twice')", "times: Input should be a valid integer"),
        ("repeat('a', -1)", "KeyError: 'nono"),
        ("repeat('a', -2)", "SystemExit: gone"),
        ("python('1 / 0')", "ZeroDivisionError"),
        ("python('1 +')", "SyntaxError"),
        ("python('while True: pass')", "too long"),
        ("python('open(\"/etc/passwd\").read()')", "not available"),
        ("python('import socket')", "modules are not available"),
    ],
    ids=lambda text: text[:25],
)
def test_a_bad_call_gives_a_short_error_and_the_next_one_runs(call, error):
    bad, good = results(call, "repeat('ok')")
    assert (bad.failed, bad.text[:7], error in bad.text, len(bad.text) < 350) == (True, "Error: ", True, True), bad
    assert good == ("ok", False)


def test_a_call_that_never_ends_gets_an_error():
    never = threading.Event()

    def hang() -> str:
        never.wait()

    assert results("hang()", functions=[hang], timeout_seconds=0.01) == [("Error: no result within 0.01 seconds", True)]
    never.set()


_PARTS = st.sampled_from(["<call>", "</call>", "<result>", "</result>", "\n", " ", "<", "a", r"\boxed{42}", "<think>"])
_TEXTS = st.lists(_PARTS, max_size=6).map("".join)


@given(st.lists(st.builds(Step, _TEXTS, _TEXTS, _TEXTS), min_size=1, max_size=3), _TEXTS)
def test_no_text_leaves_its_place_in_a_transcript(steps, last):
    response = "".join(step.text for step in steps) + own_text(last)
    assert [step.result.replace(" ", "") for step in steps_of(response)] == [s.result.replace(" ", "") for s in steps]
    assert last_turn(response) == own_text(last).lstrip()
    assert diagevo.extract_answer(response) == diagevo.extract_answer(own_text(last))
    assert [step.result for step in steps_of(without_results(response))] == [""] * len(steps)


def test_a_result_cannot_pass_a_checker_or_a_pattern(recipe_with):
    step, problem = Step("", "double(21)", "Answer: 42").text, diagevo.Problem("?")
    task = task_of(recipe_with("task=mine.py:Loose", r"answers.pattern=Answer:(.*)"))
    assert (task.score(problem, step), task.extract_answer(step)) == (0, None)
    assert (task.score(problem, step + "Answer: 42"), task.extract_answer(step + "Answer: 42")) == (1, "42")


def test_another_process_gets_the_tasks_tools_and_the_recipes(recipe_with):
    prompt = task_of(recipe_with("task=mine.py:Loose", "solver.tools=python")).solver_prompt(diagevo.Problem("?"))
    tools = pickle.loads(pickle.dumps(prompt)).tools
    assert [each.text for each in tools.start(["double(4)", "python('1 + 1')"]).result()] == ["8", "2"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["solver.tools=[mine.py:bare]"], "The tool bare needs a type for each argument, and a docstring"),
        (["solver.tools=[mine.py:triple]"], "has no function or class triple"),
        (["solver.tools=[calculator]"], "must be python, FILE.py:NAME"),
        (["solver.tool_use.in_training=false"], "must have a tool"),
        (
            [
                "solver.tools=[python]",
                "solver.prompts.examples=[{question: a, response: <call>f()</call><result></result>}]",
            ],
            "or a solution has the call 'f\\(\\)': there is no tool f",
        ),
    ],
)
def test_tools_that_cannot_work_are_refused_before_a_run(recipe_with, settings, message):
    with pytest.raises(diagevo.InputError, match=message):
        check_settings(recipe_with(*settings))
