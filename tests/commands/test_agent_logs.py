"""An agent's calls and results reach the diagnosis, from every shape of log."""

import json

import pytest
from helpers import write_rows

from diagevo import InputError
from diagevo.commands.samples import Reading, read_samples

QUESTION = {"role": "user", "content": "How warm?"}
FINAL = {"role": "assistant", "content": "It is \\boxed{9}."}
EXPECTED = (
    "Looking.\n<call>weather(city='Oslo')</call>\n<result>3</result>\n"
    "<call>weather(city='Rome')</call>\n<result>\\boxed{18}</result>\nIt is \\boxed{9}."
)
RESULTS = {"Oslo": "3", "Rome": "\\boxed{18}"}


def calling(make):
    return {"role": "assistant", "content": "Looking.", "tool_calls": list(map(make, RESULTS))}


OPENAI = [
    calling(lambda city: {"id": city, "function": {"name": "weather", "arguments": json.dumps({"city": city})}}),
    *({"role": "tool", "tool_call_id": city, "content": RESULTS[city]} for city in reversed(RESULTS)),
    FINAL,
]
TRL = [
    calling(lambda city: {"type": "function", "function": {"name": "weather", "arguments": {"city": city}}}),
    *({"role": "tool", "name": "weather", "content": result} for result in RESULTS.values()),
    FINAL,
]
_USES = [{"type": "tool_use", "id": city, "name": "weather", "input": {"city": city}} for city in RESULTS]
_RESULTS = [{"type": "tool_result", "tool_use_id": city, "content": text} for city, text in RESULTS.items()]
ANTHROPIC = [
    {"role": "assistant", "content": [{"type": "text", "text": "Looking."}, *_USES]},
    {"role": "user", "content": _RESULTS},
    FINAL,
]
LAYOUTS = {
    "chat": lambda reply: {"messages": [QUESTION, *reply]},
    "prompt and completion": lambda reply: {"prompt": [QUESTION], "completion": reply},
    "as text": lambda reply: {"prompt": json.dumps([QUESTION]), "completion": json.dumps(reply)},
    "several": lambda reply: {"question": "How warm?", "responses": [reply]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("reply", [OPENAI, TRL, ANTHROPIC], ids=["openai", "trl", "anthropic"])
def test_the_response_has_every_call_with_its_result(tmp_path, layout, reply):
    [sample] = read_samples(write_rows(tmp_path / "log.jsonl", [LAYOUTS[layout](reply)]), Reading())
    assert (sample.question.asked, sample.responses, sample.answers) == ("How warm?", [EXPECTED], ["9"])


def test_a_log_that_ends_in_a_result_or_a_call_has_no_answer():
    logs = [[QUESTION, *TRL], [QUESTION, *TRL[:-1]], [QUESTION, TRL[0]]]
    [sample] = read_samples([{"messages": messages} for messages in logs], Reading())
    assert sample.answers == ["9", None, None]
    assert all("weather(city='Rome')" in response for response in sample.responses)


def test_the_calls_of_earlier_replies_are_part_of_the_question():
    [sample] = read_samples([{"messages": [QUESTION, *OPENAI, QUESTION, FINAL]}], Reading())
    assert (sample.question.asked.count(EXPECTED), sample.responses) == (1, [FINAL["content"]])


def test_a_chat_that_ends_with_the_user_is_not_taken_for_an_empty_response(capsys):
    whole, thanked = ({"messages": [QUESTION, FINAL, *more]} for more in ([], [{"role": "user", "content": "Thanks"}]))
    assert len(read_samples([whole, thanked], Reading())) == 1
    assert "1 chats are left out" in capsys.readouterr().err
    with pytest.raises(InputError, match="must end with the reply that is judged"):
        read_samples([thanked], Reading())
