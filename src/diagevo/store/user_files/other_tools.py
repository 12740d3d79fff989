"""Reads what other tools write, by giving each row the usual `question`, `responses` and `answer`.

A row keeps its own cells too, so that a flag can still name any of them.
"""

import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from diagevo.base.errors import InputError
from diagevo.base.files import open_text
from diagevo.method.transcripts import last_turn
from diagevo.store.user_files.rows import QUESTIONS, Row, as_list, text_in, turns_in
from diagevo.store.user_files.sheets import check_archive

# A response of a training set. It is the gold answer to an evaluation, and a response to `filter` and `diagnose`.
TRAINING_RESPONSE = "training_response"
CHAT_ENDING = "A chat must end with the reply that is judged, and not with the user's message."
_CHATS = ("conversations", "conversation", "messages")
# verl saves a prompt as its chat template wrote it, with or without the special tokens.
_TEMPLATED = re.compile(
    r"(?s)(?:<\|im_start\|>)?(?:system\n.*?\n?(?:<\|im_start\|>)?)??user\n(?P<question>.*?)(?:<\|im_end\|>)?"
    r"\n?(?:<\|im_start\|>)?assistant\s*(?P<opened><think>\s*)?(?:</think>\s*(?P<closed>))?"
)
_INSPECT_HEAD = re.compile(r'\s*\{\s*"version"\s*:\s*\d+,\s*"status"\s*:\s*"\w+",\s*"eval"\s*:')


def recognised(
    rows: Iterator[Row], left_out: Counter[str], requests: Mapping[str, Any] | None
) -> tuple[str | None, Iterable[Row]]:
    """Return the tool that wrote the rows, going by the first of them, and the rows with the usual cells added."""
    if (first := next(rows, None)) is None:
        return None, ()
    keys, rows = set(first.cells), chain([first], rows)
    has_question = not keys.isdisjoint(QUESTIONS)
    if "custom_id" in keys and not has_question and keys & {"response", "error"}:
        if requests is None:
            raise InputError(
                f"{first.place}: a batch's results lack the questions. Give its requests with --requests FILE."
            )
        return "a batch", _batch_results(rows, requests, left_out)
    if requests is not None:
        raise InputError(
            f"{first.place}: --requests is for a batch's results, whose rows have a custom_id and a response."
        )
    if {"doc", "resps"} <= keys:  # each row is repeated for each of the task's filters
        once = (row for row in rows if row.cells.get("filter") == first.cells.get("filter"))
        return "lm-evaluation-harness", map(_lm_eval, once)
    if "doc_query" in keys:
        return "lighteval", map(_lighteval, rows)
    if "reward_model" in keys:
        return "verl", (_with(row, ground_truth=row.cells.get("reward_model_ground_truth")) for row in rows)
    if {"input", "output", "score", "step"} <= keys and not has_question:
        return "verl", map(_verl_rollout, rows)
    if "instruction" in keys and not has_question:
        return "Alpaca", map(_alpaca, rows)
    column = next((name for name in _CHATS if name in keys), None)
    if column and not has_question and "input" not in keys:
        return "chats", (_chat(row, column) for row in rows)
    return None, rows


def _with(row: Row, **cells: Any) -> Row:
    return replace(row, cells={**row.cells, **Row.of(row.place, cells).cells})


def _lm_eval(row: Row) -> Row:
    source = Row.of(row.place, doc).cells if isinstance(doc := row.cells.get("doc"), dict) else {}
    row = replace(row, cells={**source, **row.cells})
    # A task that scores options by their likelihood has pairs of numbers there, and no responses.
    lists = [each if type(each) is list else [each] for each in as_list(row.cells.get("resps")) or ()]
    texts = list(chain.from_iterable(lists))
    has_question = set(source) & {*QUESTIONS, "input"}
    return _with(
        row,
        question=None if has_question else row.cells.get("arguments_gen_args_0_arg_0"),
        responses=None if any(type(text) is list for text in texts) else texts,
        answer=row.cells.get("target"),
    )


def _lighteval(row: Row) -> Row:
    choices, indices = as_list(row.cells.get("doc_choices")) or [], row.cells.get("doc_gold_index")
    places = [int(each) for each in as_list(indices) or [indices] if str(each).isdigit()]
    golds = list(dict.fromkeys(str(choices[place]) for place in places if place < len(choices)))
    letters = [str(choice).strip() for choice in choices]
    return _with(
        row,
        question=row.cells.get("doc_query"),
        responses=row.cells.get("model_response_text") or None,
        answer={"aliases": golds} if len(golds) > 1 else next(iter(golds), None),
        options=letters if len(letters) > 1 and "ABCDEFGHIJKLMNOP".startswith("".join(letters)) else None,
    )


def _verl_rollout(row: Row) -> Row:
    if found := _TEMPLATED.fullmatch(str(row.cells.get("input", ""))):
        opened = found["opened"] if found["opened"] and found["closed"] is None else ""
        return _with(row, question=found["question"], output=opened + text_in(row.cells.get("output"), row, "output"))
    return row


def _alpaca(row: Row) -> Row:
    parts = [text_in(row.cells.get(name), row, name, "user") for name in ("instruction", "input")]
    return _with(row, question="\n\n".join(parts) if parts[0] else None, **{TRAINING_RESPONSE: row.cells.get("output")})


def _chat(row: Row, column: str) -> Row:
    """The last reply is the response, and what comes before it is its question."""
    if not (turns := turns_in(row.cells.get(column), row, column)):
        raise InputError(f"{row.place}: {column!r} must be a list of messages.")
    reply = turns.pop()[1] if turns[-1][0] == "assistant" else None
    question = [{"role": role, "content": text} for role, text in turns] if "user" in dict(turns) else None
    answer = {TRAINING_RESPONSE: reply and last_turn(reply)}
    return _with(row, question=question, response=row.cells.get("response", reply), **answer)


def awaits_reply(row: Row) -> bool:
    """Return whether the row is a chat that ends with the user's message, and has no response beside it."""
    chats = (turns_in(row.cells[name], row, name) for name in _CHATS if name in row.cells)
    return "response" not in row.cells and any(turns and turns[-1][0] == "user" for turns in chats)


def batch_questions(requests: Iterable[Row]) -> dict[str, Any]:
    """Return the question of each request, by its id."""
    questions: dict[str, Any] = {}
    for row in requests:
        column = next((name for name in ("body_messages", "body_prompt", "body_input") if name in row.cells), None)
        if not column or "custom_id" not in row.cells:
            raise InputError(
                f"{row.place}: a row of --requests needs a custom_id, and a body with messages or a prompt."
            )
        if questions.setdefault(str(row.cells["custom_id"]), row.cells[column]) != row.cells[column]:
            raise InputError(f"{row.place}: an earlier request has the same custom_id and another question.")
    return questions


def _batch_results(rows: Iterable[Row], requests: Mapping[str, Any], left_out: Counter[str]) -> Iterator[Row]:
    for row in rows:
        if (name := str(row.cells.get("custom_id"))) not in requests:
            raise InputError(f"{row.place}: --requests has no request with the custom_id {name!r}.")
        choices = [each for each in as_list(row.cells.get("response_body_choices")) or () if isinstance(each, dict)]
        outputs = [each for each in as_list(row.cells.get("response_body_output")) or () if isinstance(each, dict)]
        replies = [each.get("message", each) for each in choices] or [o for o in outputs if o.get("type") == "message"]
        if "error" in row.cells or not (choices or outputs):
            left_out["requests failed"] += 1
        else:
            yield _with(row, question=requests[name], responses=[text_in(r, row, "response") for r in replies] or [""])


def is_inspect_log(path: Path) -> bool:
    if path.suffix != ".json" or not path.is_file():
        return path.suffix == ".eval"
    with open_text(path) as file:
        return bool(_INSPECT_HEAD.match(file.read(200)))


def inspect_rows(path: Path, left_out: Counter[str]) -> Iterator[Row]:
    """Yield a row for each epoch of each sample."""
    from inspect_ai.log import read_eval_log, read_eval_log_samples  # slow to import

    try:
        if path.suffix == ".eval":
            check_archive(path)
            samples = read_eval_log_samples(str(path), all_samples_required=False, resolve_attachments=True)
        else:
            samples = read_eval_log(str(path), resolve_attachments=True).samples or ()
        for sample in samples:
            if sample.error:
                left_out["samples ended in an error"] += 1
                continue
            asked = sample.input if isinstance(sample.input, str) else [each.model_dump() for each in sample.input]
            responses = _agents_reply(sample, path) or [choice.message.text for choice in sample.output.choices]
            gold = {"aliases": sample.target} if sample.target and type(sample.target) is list else sample.target
            cells = {"id": sample.id, "question": asked, "answer": gold or None, "options": sample.choices}
            yield Row.of(f"{path}, sample {sample.id}", cells | {"responses": responses, "metadata": sample.metadata})
    except (OSError, zipfile.BadZipFile, LookupError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} cannot be read as a log of Inspect: {error}") from None


def _agents_reply(sample: Any, path: Path) -> list[str]:
    """Return the transcript of what followed the sample's input, if that has calls."""
    given = 0 if isinstance(sample.input, str) else sum(each.role in ("assistant", "tool") for each in sample.input)
    messages = [each.model_dump() for each in sample.messages if each.role in ("assistant", "tool")][given:]
    if not any(each.get("tool_calls") for each in messages):
        return []
    reply = text_in(messages, Row(f"{path}, sample {sample.id}", {}), "messages")
    # An agent may hand in its answer through a tool.
    return [reply if last_turn(reply) else f"{reply}\n{sample.output.completion}"]
