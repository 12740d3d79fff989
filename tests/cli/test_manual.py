"""The manual's links lead somewhere, it covers the public surface, and its examples work as they are written."""

import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import yaml
from helpers import REPOSITORY, STORED

import diagevo
from diagevo.cli import _parser, main
from diagevo.recipe.reading import bundled_names, load_recipe
from diagevo.recipe.task import task_of

README, DOCS = REPOSITORY / "README.md", REPOSITORY / "docs"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)
GIT_URL = "git+https://github.com/diagevo/diagevo"


def blocks(language, text):
    found = [textwrap.dedent(code) for code in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)]
    assert found, f"there is no block of {language}"
    return found


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)  # a comment in code is no heading
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def shell_lines():
    return "".join(blocks("sh", MANUAL)).replace("\\\n", "").splitlines()


def arguments_of(line):
    """What follows `diagevo` in a line of a shell, if anything does."""
    words = shlex.split(line.partition(" > ")[0], comments=True)
    return words[words.index("diagevo") + 1 :] if "diagevo" in words else []


def flags_by_command():
    [commands] = [action.choices for action in _parser()._actions if action.dest == "command"]
    return {name: set(parser._option_string_actions) - {"-h", "--help"} for name, parser in commands.items()}


COMMANDS = [words for words in map(arguments_of, shell_lines()) if words]


def test_links_lead_somewhere():
    for page in (*PAGES, REPOSITORY / "CHANGELOG.md"):
        links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
        assert links, page.name
        for name, anchor in links:
            target = page.parent / name if name else page
            assert target.is_file(), (page.name, name)
            assert not anchor or anchor in anchors(target), (page.name, name, anchor)


def test_the_pages_that_the_code_and_the_recipes_name_exist():
    files = [
        file
        for pattern in ("src/**/*.py", "benchmarks/**/*.py", "examples/*.py", "recipes/**/*.yaml", "hub_cards/*.md")
        for file in REPOSITORY.glob(pattern)
    ]
    named = {name for file in files for name in re.findall(r"\bdocs/([\w-]+\.md)", file.read_text())}
    assert "recipe-keys.md" in named
    assert named <= {page.name for page in PAGES}


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[[^]]*\]\(docs/([^)]*)\) \|", README.read_text(), re.MULTILINE)
    assert "results.md" in listed
    assert sorted(listed) == sorted(page.name for page in PAGES[1:])


def test_every_recipe_and_python_name_is_documented():
    assert "smoke" in bundled_names()
    assert [name for name in bundled_names() if f"`{name}`" not in MANUAL] == []
    assert "run" in diagevo.__all__
    assert [name for name in diagevo.__all__ if not re.search(rf"\bdiagevo\.{name}\b", MANUAL)] == []


def test_every_command_is_shown_and_every_flag_is_documented():
    flags = flags_by_command()
    assert "--dry-run" in flags["run"]
    assert {words[0] for words in COMMANDS} == set(flags)
    assert set().union(*flags.values()) <= set(re.findall(r"--[a-z-]+", MANUAL))


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_a_command_has_real_flags_and_keys(words):
    arguments = _parser().parse_args(words)
    assert {word for word in words if word.startswith("--")} <= flags_by_command()[words[0]]  # and no abbreviation
    recipe = getattr(arguments, "recipe", None) or "smoke"
    # The reader's own file does not exist here, so its settings are tried on a bundled recipe.
    load_recipe("smoke" if recipe.endswith(".yaml") else recipe, getattr(arguments, "overrides", []))


def test_a_command_that_needs_gpus_names_ones_that_it_fits(capsys):
    lines = [line for line in shell_lines() if re.search(r"diagevo run (qwen|octo|ablations|baselines)", line)]
    assert any(line.startswith("accelerate") for line in lines)
    for line in lines:
        hardware = [] if "--dry-run" in line else ["--dry-run", "--gpus", re.search(r"#.* on (\d+ x \w+)", line)[1]]
        assert main([*arguments_of(line), *hardware]) == 0
        assert "The run fits." in capsys.readouterr().out, line


def test_the_guides_recipe_takes_each_addition(tmp_path):
    section = (DOCS / "first-experiment.md").read_text().partition("## Your own model and subject")[2]
    first, examples, subject = blocks("yaml", section)
    (tmp_path / "mine.yaml").write_text(first + examples + subject)
    recipe = load_recipe(tmp_path / "mine.yaml")
    assert (recipe.model.name, recipe.lora.rank) == ("my-org/my-model", load_recipe("qwen3-4b-lora").lora.rank)
    assert (recipe.challenger.prompts.prefill, len(recipe.challenger.prompts.examples)) == ("<question>", 1)
    assert (recipe.subject, recipe.answers.equality) == ("chemistry", "text")
    assert re.findall(recipe.answers.pattern, "It is water.\nAnswer: H2O") == ["H2O"]


@pytest.mark.parametrize("name", ["first-gpu-run.md", "changing-the-method.md"])
def test_a_pages_settings_change_a_recipe(name):
    for block in blocks("yaml", (DOCS / name).read_text()):
        plain = {"model": {"name": "my-org/my-model"}}
        assert load_recipe(plain | yaml.safe_load(block)) != load_recipe(plain)


def test_the_guides_plug_ins_do_what_it_says():
    names = {}
    for code in blocks("python", (DOCS / "changing-the-method.md").read_text()):
        exec(code, names)
    split, unanimous = diagevo.Tally((("42", 6), ("48", 2)), 12), diagevo.Tally((("42", 12),), 12)
    assert names["short_only"]("What is 6 * 7?", split) is None
    assert names["short_only"]("What is 6 * 7?", unanimous) == "too_easy"
    assert names["short_only"]("word " * 26, split) == "wordy"
    assert names["brief"]([r"\boxed{42}"], [[0] * 500], ["42"]) == [0.5]


def test_the_guides_task_draws_and_checks_under_its_recipe(tmp_path, monkeypatch):
    guide = (DOCS / "your-task.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("pairs.py").write_text(blocks("python", guide)[0])
    Path("pairs.yaml").write_text(blocks("yaml", guide)[0])
    task = task_of(load_recipe("pairs.yaml"))
    [problem] = task.draw(1, random.Random(0))
    total = problem.info["total"]
    assert [task.is_right(problem, f"{total - 1} and {last}.") for last in (1, 2)] == [True, False]


def installed(install, tmp_path):
    """Runs a page's `pip install` on this repository's wheel. Returns a function that runs code in `tmp_path/empty`."""
    folder, site = tmp_path / "empty", tmp_path / "site"
    folder.mkdir(exist_ok=True)
    path = os.pathsep.join([str(site / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(site)}

    def output_of(language, code):
        command = {"sh": ["bash", "-euc"], "python": [sys.executable, "-c"]}[language]
        result = subprocess.run([*command, code], cwd=folder, env=environment, capture_output=True)
        assert result.returncode == 0, (code, result.stderr.decode())
        assert not re.search(rb"\r|\x1b|%\|", result.stderr), "a log must have no progress bars"
        return result.stdout.decode()

    assert GIT_URL in install
    offline = f" --no-index --no-deps --no-build-isolation --target {shlex.quote(str(site))}"
    output_of("sh", install.strip().replace(f'"diagevo @ {GIT_URL}"', shlex.quote(str(REPOSITORY))) + offline)
    assert output_of("python", "import diagevo; print(diagevo.__file__)").startswith(str(site))
    return output_of


def test_the_readme_works_in_the_order_shown(smoke_run, tmp_path):
    # With a finished run in its place, `diagevo run smoke` resumes and has nothing left to train.
    shutil.copytree(smoke_run[0], tmp_path / "empty/runs/smoke", copy_function=link_weights_or_copy)
    install, commands, _ = blocks("sh", README.read_text())  # the last trains for minutes
    [program] = blocks("python", README.read_text())
    output_of = installed(install, tmp_path)

    printed = output_of("sh", commands)
    assert "Its model is in runs/smoke/model" in printed
    assert "runs/smoke: finished" in printed
    assert "The run fits." in printed

    first, causes = diagevo.load_curriculum(smoke_run[0])[0], diagevo.load_memory(smoke_run[0]).causes
    printed = output_of("python", program)
    assert printed.startswith(f"{first['question']} {first['pseudo_label']}\n")
    assert causes
    assert all(cause.description in printed for cause in causes)


@pytest.mark.slow
def test_the_guide_leads_from_the_wheel_to_a_table(tmp_path):
    guide = (DOCS / "first-experiment.md").read_text().partition("## Your own model and subject")[0]
    install, init, *steps = blocks("sh", guide)
    output_of, folder = installed(install, tmp_path), tmp_path / "empty"
    output_of("sh", init)

    # The guide's edit, and one more that puts the tiny model in the place of the real one.
    [edit] = blocks("yaml", guide)
    shutil.copytree(STORED / "tiny-model", folder / "tiny-model")
    shutil.copy(STORED / "tiny.yaml", folder)
    assert "extends: smoke" in (folder / "my-smoke.yaml").read_text()
    (folder / "my-smoke.yaml").write_text(f"extends: tiny.yaml\nrounds: 1\n{edit}")

    printed = "".join(output_of("sh", code) for code in steps)
    assert "Expect a curriculum of about" in printed
    assert re.search(r"^\| my-smoke \| 2 \| 1 \| [\d.]+ ± [\d.]+, [-+][\d.]+ \(.* to .*\) \| [\d,]+ \|$", printed, re.M)
    assert r"\begin{tabular}" in (folder / "table.tex").read_text()


def link_weights_or_copy(source, target):
    """The weights are gigabytes, and nothing writes to them."""
    (os.link if source.endswith(".safetensors") else shutil.copy2)(source, target)
