import random
import re

import pytest
import torch
from datasets import load_dataset
from helpers import INSTRUCT_MODEL
from huggingface_hub import DatasetCard, ModelCard
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from peft import AutoPeftModelForCausalLM
from small_runs import small_base, small_run
from transformers import AutoModelForCausalLM

import diagevo
from diagevo.cli import main
from diagevo.evaluation.checkpoints import find_checkpoint
from diagevo.evaluation.details import Detail
from diagevo.evaluation.scores import add_scores, summarise
from diagevo.models.loading import load_format
from diagevo.publishing.cards import as_text
from diagevo.recipe.reading import load_recipe
from diagevo.runner.runner import open_run

pytestmark = pytest.mark.models
MARKDOWN = MarkdownIt("gfm-like")
HOSTILE = (
    "x\n---\nlicense: gpl\n---\n<script>a()</script> | [b](http://e.org) ![c](d) ``` {{ 7*7 }} $$x$$ www.e.org\n# h"
)


def export(run, *flags):
    assert main(["publish", str(run), "--to-dir", str(run.parent / "out"), *flags]) == 0
    return run.parent / "out"


def test_the_standard_loaders_and_ours_open_the_folders(run, tmp_path, capsys):
    out = export(run)
    for number in (1, 2):
        folder, cache = out / f"round-00{number}", str(tmp_path / "cache")
        curriculum = diagevo.load_curriculum(run, number).to_list()
        assert load_dataset(str(folder / "curriculum"), split="train", cache_dir=cache).to_list() == curriculum
        assert diagevo.load_curriculum(out, number).to_list() == curriculum
        assert diagevo.load_memory(folder / "memory") == diagevo.load_memory(run, number)
        causes = load_dataset(str(folder / "memory"), split="train", cache_dir=cache)
        assert [(row["skill"], row["frequency"]) for row in causes] == [("skill 1", number), ("skill 1", 0)]
        ours, theirs = (AutoModelForCausalLM.from_pretrained(root / folder.name / "solver") for root in (run, out))
        assert ours.lm_head.weight.equal(theirs.lm_head.weight)
    assert load_recipe(out / "round-001/solver/recipe.yaml").solver == load_recipe("smoke").solver
    export(run)
    assert capsys.readouterr().out.count("already written") == 2
    with pytest.raises(diagevo.InputError, match="holds the solver of round 1, not a memory"):
        diagevo.load_memory(out / "round-001/solver")


@pytest.mark.parametrize("lora", [[], ["lora.rank=2"]])
def test_a_release_in_bf16_holds_the_rounded_weights_and_can_be_continued(base, tmp_path, capsys, lora):
    run = small_run(tmp_path / "run", base, "publish.weights=bf16", *lora, rounds=1)
    folder = export(run) / "round-001/solver"
    released, trained = (
        AutoModelForCausalLM.from_pretrained(each) for each in (folder, base if lora else run / "round-001/solver")
    )
    if lora:
        trained = AutoPeftModelForCausalLM.from_pretrained(run / "round-001/solver").merge_and_unload()
    assert all(weight.equal(trained.state_dict()[name].bfloat16()) for name, weight in released.state_dict().items())
    assert (released.dtype, "The weights are bf16" in (folder / "README.md").read_text()) == (torch.bfloat16, True)
    with open_run(
        load_recipe("smoke", [f"model.name={base}", f"start.run={tmp_path / 'out'}", *lora]), tmp_path / "more"
    ):
        assert ("rounded to bf16" in capsys.readouterr().err) == (not lora)


def test_a_release_of_the_adapter_alone_can_be_continued_and_needs_an_adapter(base, run, tmp_path, capsys):
    assert main(["publish", str(run), "--to-dir", str(tmp_path / "none"), "--weights", "adapter"]) == 2
    assert "trained without LoRA" in capsys.readouterr().err
    adapted = small_run(tmp_path / "adapted", base, "lora.rank=2", rounds=1)
    folder = export(adapted, "--weights", "adapter") / "round-001/solver"
    assert [path.name for path in folder.rglob("*.safetensors")] == ["adapter_model.safetensors"]
    assert ModelCard.load(folder / "README.md").data.library_name == "peft"
    settings = [f"model.name={base}", f"start.run={tmp_path / 'out'}", "lora.rank=2"]
    with open_run(load_recipe("smoke", settings), tmp_path / "more"):
        ours, theirs = (root / "round-001/solver/adapter_model.safetensors" for root in (adapted, tmp_path / "more"))
    assert ours.read_bytes() == theirs.read_bytes()


@pytest.mark.parametrize(("causes", "weights"), [(True, "fp32"), (False, "adapter")])
def test_the_code_on_each_card_runs(base, tmp_path, monkeypatch, causes, weights):
    run = small_run(tmp_path / "run", base, "lora.rank=2", rounds=1, causes=causes)
    monkeypatch.chdir(export(run, "--weights", weights))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    names = {}
    for kind in ("curriculum", "memory", "challenger", "solver"):
        for code in re.findall(
            r"```python\n(.*?)```", (tmp_path / f"out/round-001/{kind}/README.md").read_text(), re.S
        ):
            exec(code.replace("path/to/the/base/model", str(base)), names)
    assert (len(names["curriculum"]), names["memory"]) == (1, diagevo.load_memory(run))
    tokens = names["tokenizer"]("Two and two", return_tensors="pt")
    adapted = AutoPeftModelForCausalLM.from_pretrained(run / "round-001/solver")
    names["model"].cpu()
    assert torch.allclose(names["model"](**tokens).logits, adapted(**tokens).logits, atol=1e-5)
    assert not torch.allclose(
        names["model"](**tokens).logits, AutoModelForCausalLM.from_pretrained(base)(**tokens).logits
    )


@pytest.mark.parametrize("prompt_format", ["chat", "plain"])
def test_a_model_card_opens_with_code_that_generates_from_the_training_prompt(
    base, tmp_path, monkeypatch, prompt_format
):
    settings = [f"model.prompt_format={prompt_format}", f"subject={HOSTILE}", "solver.prompts.system=In {{subject}}"]
    run = small_run(tmp_path / "run", base, *settings, rounds=1)
    monkeypatch.chdir(export(run, "--weights", "bf16"))
    recipe = load_recipe(run / "recipe.yaml")
    prompts = {
        "challenger": recipe.challenger.prompts.build(recipe.subject, random.Random(0)),
        "solver": recipe.solver_prompt("What is 12 * 13?"),
    }
    for kind, prompt in prompts.items():
        blocks = MARKDOWN.parse(ModelCard.load(f"round-001/{kind}/README.md").text)
        opening = [block for block in blocks if block.level == 0 and block.nesting >= 0][:5]
        assert [block.tag for block in opening] == ["h1", "p", "h2", "p", "code"]
        names = {}
        exec(opening[-1].content, names)
        [tokens] = names["inputs"]["input_ids"].tolist()
        assert tuple(tokens) == load_format(recipe.model).encode(prompt)
        assert names["output"].shape[1] > len(tokens)


def test_a_curriculum_of_words_is_not_offered_with_the_mathematical_reward(base, tmp_path):
    run = small_run(tmp_path / "run", base, "answers.equality=text", rounds=1)
    card = (export(run) / "round-001/curriculum/README.md").read_text()
    assert "with `diagevo.solver_reward`" not in card
    assert "`diagevo.solver_reward` does not" in card


def test_a_folder_of_another_run_or_of_the_users_is_not_overwritten(run, base, tmp_path, capsys):
    out = export(small_run(tmp_path / "other", base, "seed=1", rounds=1))
    assert main(["publish", str(run), "--to-dir", str(out)]) == 2
    assert main(["publish", str(run), "--to-dir", str(tmp_path / "other")]) == 2
    assert main(["publish", str(out), "--to-dir", str(tmp_path / "new")]) == 2
    assert main(["publish", str(run), "--repo", "no-owner"]) == 2
    messages = capsys.readouterr().err
    for fault in ("does not come from this run", "is a run directory", "is not a run directory", "must be ORG/NAME"):
        assert fault in messages
    assert not (out / "round-002").exists()


def test_a_round_that_is_not_complete_is_not_published(run):
    (run / "round-002/memory.json").unlink()
    assert [folder.name for folder in export(run).glob("round-*")] == ["round-001"]


def test_a_card_has_the_base_model_its_licence_and_the_scores_of_this_checkpoint(tmp_path):
    run = small_run(tmp_path / "run", INSTRUCT_MODEL)
    details = [Detail(n, "q", "1", "math", ["r"], ["stop"], ["1"], [n < 3], n < 3) for n in range(4)]
    scores = summarise(details, "details", 1319, {"responses": 1, "max_tokens": 64, "prompts": "protocol"})
    for name in ("round-001", "round-002"):  # the second is stale
        (run / "eval" / name).mkdir(parents=True)
        add_scores(
            run / "eval" / name, "m", find_checkpoint(str(run / "round-001/solver")).fingerprint, {"gsm8k": scores}
        )
    first, second = (ModelCard.load(folder / "solver/README.md") for folder in sorted(export(run).glob("round-*")))
    assert (first.data.base_model, first.data.license) == (INSTRUCT_MODEL, "apache-2.0")
    assert [(result.dataset_type, result.metric_value) for result in first.data.eval_results] == [("openai/gsm8k", 75)]
    assert all(text in first.text for text in ("4 of 1319", "model-generated and may be wrong", "| trl | 1.20 |"))
    assert ("[`recipe.yaml`](recipe.yaml)" in first.text, "p_low" in first.text) == (True, False)
    assert "p_low" in (tmp_path / "out/round-001/solver/recipe.yaml").read_text()
    assert (second.data.eval_results, "had not been scored" in second.text) == (None, True)


@pytest.mark.parametrize(
    ("card", "flags", "expected"),
    [
        ("---\nlicense: other\nlicense_name: own\nlicense_link: https://e.org/l\n---\n", [], ("other", "own")),
        ("---\nlicense: [mit]\n---\n", [], ("mit", None)),
        ("---\n: [\n---\n", [], ("unknown", None)),
        ("no metadata", ["--license", "cc-by-4.0"], ("cc-by-4.0", None)),
    ],
)
def test_the_licence_is_the_base_models_and_never_a_guess(tmp_path, capsys, card, flags, expected):
    out = export(small_run(tmp_path / "run", small_base(tmp_path / "base", card), rounds=1), *flags)
    metadata = DatasetCard.load(out / "round-001/curriculum/README.md").data.to_dict()
    assert (metadata["license"], metadata.get("license_name")) == expected
    assert ("licence of" in capsys.readouterr().err) == (expected[0] == "unknown")


def test_model_text_changes_neither_a_cards_metadata_nor_its_structure(base, tmp_path):
    def cards(name, text):
        out = export(small_run(tmp_path / name / "run", base, f"subject={text}", rounds=1, text=text))
        for kind in ("curriculum", "memory"):
            card = DatasetCard.load(out / "round-001" / kind / "README.md")
            yield (
                card.data.to_dict() | {"configs": len(card.data["configs"])},
                re.findall(r"<\w+", MARKDOWN.render(card.text)),
            )

    assert list(cards("hostile", HOSTILE)) == list(cards("plain", "What is 2 + 2?"))


@given(
    st.lists(st.sampled_from([*"<>[]()!|`*_\\&#;:@.$~ a/\n-=", "http://", "www.", "a.org", "&lt;", "<b>"])).map("".join)
)
def test_any_text_in_a_table_reads_as_itself(text):
    [_, cell] = [token for token in MARKDOWN.parse(f"| h |\n|---|\n| {as_text(text)} |") if token.type == "inline"]
    assert {child.type for child in cell.children} <= {"text"}
    assert "".join(child.content for child in cell.children) == " ".join(text.split())
