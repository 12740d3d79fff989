import random

import pytest

from diagevo.recipe.messages import valid_keys
from diagevo.recipe.misspellings import meant_keys


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("solver.learningRate", ["solver.learning_rate"]),
        ("solver.max_tokens", ["solver.max_completion_tokens"]),
        ("solver.system", ["solver.prompts.system"]),
        ("num_rounds", ["rounds"]),
        ("round", ["rounds"]),
        ("lora.r", ["lora.rank"]),
        ("diagnostician.url", ["diagnostician.endpoint.url"]),
        ("memory.theta_dup", ["diagnosis.theta_dup"]),
        ("learning_rate", ["challenger.learning_rate", "solver.learning_rate"]),
        *((key, []) for key in ("solver.top_k", "solver.min_updates", "solver.epsilon", "solver.batch_size", "banana")),
        *((key, []) for key in ("filter.enabled", "curriculum.max_questions", "lora.dropout", "model.path", "gpus")),
    ],
)
def test_the_right_key_is_suggested_or_none(written, meant):
    assert meant_keys(written, valid_keys()) == meant


def test_a_slip_of_the_finger_never_leads_to_another_key():
    rng, found, keys = random.Random(0), [], valid_keys()
    for key in keys:
        for _ in range(3):
            at = rng.randrange(len(key) - 1)
            slip = rng.choice(["", key[at] * 2, "x"]) + key[at + 1] if rng.random() < 0.7 else key[at + 1] + key[at]
            if "." not in key[at : at + 2] and (written := key[:at] + slip + key[at + 2 :]) not in keys:
                meant = meant_keys(written, keys)
                # A slip may spell a key of another section, as theta_dup does theta_up.
                is_a_name = any(each.split(".")[-1] == written.split(".")[-1] for each in meant)
                assert not meant or key in meant or is_a_name, (written, meant)
                found.append(bool(meant))
    assert sum(found) > 0.85 * len(found)
