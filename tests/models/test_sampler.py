import json

import jsonschema
import numpy as np
import pytest
import torch
from helpers import BASE_MODEL, EMBEDDER, INSTRUCT_MODEL, STORED
from llguidance.hf import from_tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

from diagevo import InputError
from diagevo.method.diagnosis import prompts as schemas
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt, Sampling
from diagevo.models.embedding import load_embedder
from diagevo.models.json_constraint import JsonConstraint
from diagevo.models.loading import load_format
from diagevo.models.prompt_format import PromptFormat
from diagevo.recipe.models import EmbeddingModel, LanguageModel
from diagevo.tasks.grading.extraction import extract_answer

pytestmark = pytest.mark.models


def ask(text, examples=(), **options):
    return Prompt(conversation("Be brief.", examples, text), **options)


def test_greedy_replies_are_those_of_generate(load):
    sampler, usage = load()
    prompts = [ask("Name the capital of France."), ask("Explain in detail how rain forms.")]
    replies = [reply for [reply] in sampler.sample(prompts, Sampling(16, 0, 1))]
    model = AutoModelForCausalLM.from_pretrained(INSTRUCT_MODEL, dtype=torch.float32)
    tokenizer, generated = sampler.format.tokenizer, 0
    for prompt, reply in zip(prompts, replies, strict=True):
        inputs = tokenizer.apply_chat_template(prompt.messages, add_generation_prompt=True, return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=16, do_sample=False)[0, inputs["input_ids"].shape[1] :]
        assert reply.text == tokenizer.decode(tokens, skip_special_tokens=True).strip()
        generated += len(tokens)
    assert [reply.finish for reply in replies] == ["stop", "length"]
    assert (usage.completions, usage.truncated, usage.completion_tokens) == (2, 1, generated)


def test_the_seed_decides_the_samples_and_the_batch_size_does_not(load):
    def samples(seed, batch_size):
        sampler, _ = load(seed=seed, completions_per_sampling_batch=batch_size)
        return sampler.sample([ask("Invent a name for a dragon."), ask("Sing.")], Sampling(6, 1.0, 0.99), n=3)

    first = samples(0, 6)
    assert first == samples(0, 2) != samples(1, 6)
    assert len({reply.text for reply in first[0]}) > 1


def test_a_reply_starts_with_its_prefill_and_ends_with_its_stop(load):
    [[reply]] = load()[0].sample([ask("Count to ten.", prefill="1, 2,")], Sampling(30, 0, 1, stop=("4, 5",)))
    assert (reply.text, reply.finish) == ("1, 2, 3, 4, 5", "stop")


def test_a_base_model_stops_where_it_would_write_the_next_turn(load):
    sampler, _ = load(BASE_MODEL)
    examples = [("What is the capital of Italy?", "Rome"), ("What is the capital of Spain?", "Madrid")]
    [[reply]] = sampler.sample([ask("What is the capital of France?", examples)], Sampling(30, 0, 1))
    assert not sampler.format.is_chat
    assert (reply.text, reply.finish) == ("Paris", "stop")


def test_a_prompt_longer_than_the_context_is_counted_and_not_cut(load):
    sampler, usage = load()
    [[long], [short]] = sampler.sample([ask("word " * 9000), ask("Hello")], Sampling(2, 0, 1))
    assert (long.text, long.finish, usage.prompts_too_long) == ("", "prompt_too_long", 1)
    assert short.text


def test_a_small_model_asked_for_something_else_still_replies_in_the_schema(load):
    wanted = [
        schemas.extract_schema(["C1", "C12"]),
        schemas.deduplicate_schema(["C3"]),
        schemas.place_schema([]),
        schemas.merge_schema(),
    ]
    prompts = [ask("Write 2 lines about 7 cats.", schema=schema) for schema in wanted]
    for schema, [reply] in zip(wanted, load()[0].sample(prompts, Sampling(400, 0, 1)), strict=True):
        jsonschema.validate(json.loads(reply.text), schema)


@pytest.mark.parametrize(("latex", "allowed"), [(r"2 \times 3", False), (r"2 \\times 3", True)])
def test_latex_in_a_reply_must_be_escaped(latex, allowed):
    tokenizer = load_format(LanguageModel(name=INSTRUCT_MODEL)).tokenizer
    constraint, steps = JsonConstraint(from_tokenizer(tokenizer), {"type": "string"}), []
    for token in tokenizer.encode(f'"{latex}"'):
        steps.append(constraint.mask(np.zeros(len(tokenizer)))[token] == 0)
        constraint.consume(token)
    assert all(steps) == allowed


def test_a_template_without_a_system_role_still_gets_the_instructions():
    tokenizer = load_format(LanguageModel(name=INSTRUCT_MODEL)).tokenizer
    tokenizer.chat_template = (
        "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"
        "[{{ m.content }}]{% endfor %}"
    )
    assert PromptFormat(tokenizer, LanguageModel(name="any")).text(ask("Why?")) == "[Be brief.\n\nWhy?]"


def test_a_base_model_with_a_chat_template_stops_at_the_end_of_its_turn():
    tokenizer = load_format(LanguageModel(name=BASE_MODEL)).tokenizer
    tokenizer.chat_template = load_format(LanguageModel(name=INSTRUCT_MODEL)).tokenizer.chat_template
    ends = PromptFormat(tokenizer, LanguageModel(name="any")).end_tokens(tokenizer.eos_token_id)
    assert set(tokenizer.convert_ids_to_tokens(list(ends))) == {"<|endoftext|>", "<|im_end|>"}


def test_chat_format_needs_a_template():
    with pytest.raises(InputError, match="has no chat template"):
        load_format(LanguageModel(name=BASE_MODEL, prompt_format="chat"))


def test_the_embedder_gives_cosines():
    embedder = load_embedder(EmbeddingModel(name=EMBEDDER), "cpu")
    query = "Add fractions with unlike denominators"
    [[unlike, same, alike]] = embedder.cosines(
        [query], ["Read a clock face", query, "Find a common denominator to sum fractions"]
    )
    assert same == pytest.approx(1, abs=1e-5)
    assert alike > 0.5 > unlike
    assert embedder.cosines([query], []) == [[]]


def test_a_reply_to_a_prompt_that_opens_reasoning_starts_with_that_tag():
    tokenizer = AutoTokenizer.from_pretrained(STORED / "tiny-model")
    tokenizer.chat_template = "User: {{ messages[-1].content }}\n\nAssistant: <think>\n"
    prompt_format, prompt = PromptFormat(tokenizer, LanguageModel(name="m")), Prompt([{"role": "user", "content": "?"}])
    replies = [prompt_format.reply(prompt, tokenizer.encode(text), ()) for text in (r"\boxed{5}", r"</think>\boxed{5}")]
    assert list(map(extract_answer, replies)) == [None, "5"]
