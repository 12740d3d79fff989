import re
import runpy

import pytest
from helpers import REPOSITORY
from hypothesis import given
from hypothesis import strategies as st

from diagevo import InputError
from diagevo.method.batching import solver_updates
from diagevo.recipe.messages import valid_keys
from diagevo.recipe.reading import bundled_names, dump_recipe, load_recipe
from diagevo.runner.plan.work import round_plan
from diagevo.stages import declaration
from diagevo.store.run_directory import FETCH
from diagevo.store.schedule import STAGES


@pytest.fixture
def recipe_file(tmp_path):
    def write(text, name="recipe.yaml", encoding="utf-8"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.mark.parametrize("name", ["qwen3-4b", "qwen3-8b", "octothinker-8b", {"model": {"name": "defaults"}}])
def test_the_papers_settings(name):
    recipe = load_recipe(name)
    assert (recipe.rounds, recipe.voting.responses_per_question, recipe.lora, recipe.report_to) == (5, 12, None, [])
    assert (recipe.filter.p_low, recipe.filter.p_high, recipe.filter.tau) == (0.25, 0.75, 1.6)
    assert (recipe.targeting.k, recipe.challenger.repetition_weight, recipe.memory.theta_up) == (0.5, 1, 0.7)
    assert (recipe.diagnosis.theta_dup, recipe.diagnosis.theta_merge, recipe.diagnosis.max_failures) == (0.5, 0.5, None)
    assert (recipe.challenger.max_updates, recipe.solver.max_updates) == (6, 12)
    assert recipe.voting.candidates_per_cause is None
    for role in (recipe.challenger, recipe.solver):
        assert (role.optimizer_steps_per_update, role.importance_cap) == (1, 2)
        assert (role.prompts_per_update, role.completions_per_prompt, role.temperature, role.top_p) == (256, 8, 1, 0.99)
        assert (role.learning_rate, role.weight_decay, role.kl_beta) == (1e-6, 1e-2, 1e-2)


def test_r_zeros_settings():
    recipe = load_recipe("baselines/r-zero")
    steps = [role.max_updates * role.optimizer_steps_per_update for role in (recipe.challenger, recipe.solver)]
    completions = {work.stage: work.completions for work in round_plan(recipe) if not work.part}
    assert (steps, completions["train_challenger"], completions["train_solver"]) == ([160, 60], 10_240, 38_400)
    assert solver_updates(2000, 512, 15, 8, recipe.solver.max_passes) == (15, 512)
    assert (recipe.uneven_batches(8), recipe.full_curriculum) == ([], 8000)


@pytest.mark.parametrize("name", bundled_names())
def test_a_resolved_recipe_stands_alone(name, recipe_file):
    assert load_recipe(recipe_file(dump_recipe(load_recipe(name)))) == load_recipe(name)


@given(st.lists(st.sampled_from([*" \n\t#:'\"-é{}", "1e-6", "null", "\\boxed", "\u2028"]), min_size=1).map("".join))
def test_any_prompt_survives_being_saved(tmp_path_factory, text):
    recipe = load_recipe({"model": {"name": "m"}, "solver": {"prompts": {"system": text}}})
    path = tmp_path_factory.getbasetemp() / "saved.yaml"
    path.write_text(dump_recipe(recipe), encoding="utf-8")
    assert load_recipe(path) == recipe


def test_extends_merges_sections_replaces_lists_and_follows_relative_paths(recipe_file):
    recipe_file(
        "extends: smoke\nlora: {rank: 4}\nsolver: {learning_rate: 2e-6, prompts: {examples: []}}", "lab/base.yaml"
    )
    recipe = load_recipe(recipe_file("extends: ../lab/base.yaml\nsolver: {max_updates: 3}\nlora: null", "me/run.yaml"))
    assert (recipe.solver.learning_rate, recipe.solver.max_updates, recipe.solver.prompts.examples) == (2e-6, 3, [])
    assert (recipe.lora, recipe.solver.prompts.system) == (None, load_recipe("smoke").solver.prompts.system)


def test_set_reads_each_value_as_its_keys_type():
    overrides = [
        "rounds=3",
        "lora.rank=4",
        "solver.learning_rate=1e-5",
        "solver.stop=[a, b]",
        "model.revision=123456",
        "challenger.question_pattern=null",
        "solver.prompts.user={{question}} # Note: x = 1",
        "rounds=4",
        'subject="logic"',
    ]
    recipe = load_recipe("smoke", overrides)
    assert (recipe.rounds, recipe.lora.rank, recipe.solver.learning_rate, recipe.solver.stop) == (
        4,
        4,
        1e-5,
        ["a", "b"],
    )
    assert (recipe.model.revision, recipe.challenger.question_pattern, recipe.subject) == ("123456", None, "logic")
    assert recipe.solver.prompts.user == "{{question}} # Note: x = 1"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(recipe_file, encoding):
    text = "extends: smoke\nsubject: géométrie\nsolver:\n  prompts:\n    system: |\n      One.\n      Two.\n"
    assert load_recipe(recipe_file(text.replace("\n", "\r\n"), "saved.yaml", encoding)) == load_recipe(
        recipe_file(text)
    )


@pytest.mark.parametrize(
    ("override", "parts"),
    [
        ("solver.lerning_rate=0.5", ["solver.lerning_rate = 0.5", "nearest valid key is solver.learning_rate"]),
        ("solver.lr=0.5", ["nearest valid key is solver.learning_rate"]),
        ("solvr.top_p=0.5", ["solvr.top_p = 0.5", "nearest valid key is solver.top_p"]),
        ("tau=2", ["tau = 2", "nearest valid key is filter.tau"]),
        ("voting.p_low=0.1", ["nearest valid key is filter.p_low"]),
        ("rounds=0", ["rounds = 0", "greater than or equal to 1"]),
        ("rounds=two", ["rounds = 'two'", "integer"]),
        ("rounds=true", ["rounds = True", "integer"]),
        ("solver.learning_rate=.nan", ["solver.learning_rate = nan"]),
        ("filter.p_low=0.9", ["filter", "p_low (0.9) is above p_high (0.75)"]),
        ("filter.p_high=0.26", ["no outcome of 6 votes", "filter.p_high = 0.26"]),
        ("curriculum.candidates=999", ["candidates (999) is above max_candidates"]),
        ("runtime.precision=fp8", ["runtime.precision = 'fp8'", "'bf16'"]),
        ("report_to=[mlflow]", ["report_to[0] = 'mlflow'", "'tensorboard'"]),
        ("model=gpt2", ["model = 'gpt2'", "model.name"]),
        ("lora.target_modules=q_proj", ["lora.target_modules = 'q_proj'", "list"]),
        ("solver.prompts.user=Solve it.", ["solver.prompts.user", "must contain {{question}}"]),
        ("solver.prompts.user={{questoin}}", ["{{questoin}} is not a slot", "{{question}}"]),
        ("solver.prompts.examples=[{question: q, reply: r}]", ["solver.prompts.examples[0].reply = 'r'", ".response"]),
        ("challenger.question_pattern=(", ["challenger.question_pattern = '('", "regular expression"]),
        ("rounds", ["key=value"]),
    ],
)
def test_a_bad_setting_is_named(override, parts):
    with pytest.raises(InputError) as error:
        load_recipe("smoke", [override])
    assert [part for part in parts if part not in str(error.value)] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("- smoke", "must hold 'key: value' lines"),
        ("rounds: 2", "model: is required. Set model.name"),
        ("extends: smoke\nrounds: 2\nrounds: 3", 'line 3.*duplicate key "rounds"'),
        ("extends: smoke\nsolver:\n\ttop_p: 1", "Line 3 has a tab"),
        ("extends: smoke\nrounds:\u00a03\nseed: 1", "Line 2 has a no-break space"),
        ("extends: smoke\nrounds: '3'", "remove the quotes"),
        ("extends: smok", "Did you mean 'smoke'"),
        ("extend: smoke", "nearest valid key is extends"),
        ("extends: recipe.yaml", "extends itself"),
        ("extends: [smoke, cpu-demo]", "one file or bundled recipe name"),
        ("extends: smoke\nsolver.top_p: 1", "nested section"),
        ("extends: smoke\n7: x", "7: is not a key"),
        ('extends: smoke\nsolver: {prompts: {system: "Use \\boxed{}"}}', "single quotes"),
        ("model: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(recipe_file, text, message):
    with pytest.raises(InputError, match=rf"(?s)recipe\.yaml.*{message}"):
        load_recipe(recipe_file(text))


def test_a_fault_is_blamed_on_the_file_that_holds_it(recipe_file):
    recipe_file("extends: smoke\nrounds: -1", "parent.yaml")
    with pytest.raises(InputError, match=r"parent\.yaml: rounds = -1"):
        load_recipe(recipe_file("extends: parent.yaml\nseed: 1"))


def test_another_encoding_is_refused_with_its_line(recipe_file):
    with pytest.raises(InputError, match="line 2: the text is neither UTF-8 nor UTF-16"):
        load_recipe(recipe_file("extends: smoke\nsubject: géométrie", encoding="cp1252"))


def leaf_keys():
    return [key for key in valid_keys() if not any(other.startswith(f"{key}.") for other in valid_keys())]


def test_only_harmless_settings_can_change_under_a_finished_round():
    watched = [key for stage in (*STAGES, FETCH) for key in declaration(stage).settings]
    free = {key for key in leaf_keys() if not any(key == name or key.startswith(f"{name}.") for name in watched)}
    assert {key for key in free if not key.startswith(("runtime.", "evaluation.", "publish.", "stopping."))} == {
        "rounds",
        "report_to",
        "curriculum.max_candidates",
        "curriculum.allow_test_questions",
    }


def test_the_page_of_keys_is_current_and_gives_every_key_a_meaning():
    page = runpy.run_path(str(REPOSITORY / "scripts/recipe_keys.py"))["page"]()
    assert (REPOSITORY / "docs/recipe-keys.md").read_text(encoding="utf-8") == page, "Run `make docs`."
    explained = re.findall(r"^\| `([\w.]+)` \| [^|]+ \| [^|]+\. \|$", page, re.MULTILINE)
    # The fields of a format example are explained in the row of their list.
    lists = tuple(f"{key}." for key in explained if ".examples" in key)
    keys = {key for key in leaf_keys() if not key.startswith(lists)}
    assert keys <= set(explained) <= set(valid_keys())
