"""The manual's links lead somewhere, its commands and recipes exist, and the README works as it is written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import REPOSITORY

from diagevo.cli import _parser, main
from diagevo.recipe.reading import bundled_names, load_recipe

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
GIT_URL = "git+https://github.com/diagevo/diagevo"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands():
    for page in PAGES:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text().replace("\\\n", ""), re.DOTALL):
            for words in (shlex.split(line, comments=True) for line in block.splitlines()):
                if "diagevo" in words:
                    yield words[words.index("diagevo") + 1 :]


def test_links_lead_somewhere():
    links = [
        (page, *link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > len(PAGES)
    for page, name, anchor in links:
        target = page.parent / name if name else page
        assert target.is_file(), (page.name, name)
        assert not anchor or anchor in anchors(target), (page.name, name, anchor)


@pytest.mark.parametrize("words", list(commands()), ids=" ".join)
def test_a_command_has_real_flags_and_keys(words):
    arguments = _parser().parse_args(words)
    assert arguments.command == words[0]
    if arguments.command == "run" and not arguments.recipe.endswith(".yaml"):
        load_recipe(arguments.recipe, arguments.overrides)


def test_a_command_that_needs_gpus_names_ones_that_it_fits(capsys):
    text = "\n".join(page.read_text().replace("\\\n", "") for page in PAGES)
    lines = re.findall(r"^(?:accelerate .* -m )?diagevo (run (?:qwen|octo|abl|base).*)", text, re.MULTILINE)
    assert len(lines) > 3
    for line in lines:
        hardware = [] if "--dry-run" in line else ["--dry-run", "--gpus", re.search(r"#.* on (\d+ x \w+)", line)[1]]
        assert main([*shlex.split(line, comments=True), *hardware]) == 0
        assert "The run fits." in capsys.readouterr().out, line


def test_every_page_and_recipe_is_listed():
    readme, manual = PAGES[0].read_text(), "".join(page.read_text() for page in PAGES)
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    assert [name for name in bundled_names() if f"`{name}`" not in manual] == []


def test_the_readme_works_in_the_order_shown(smoke_run, tmp_path):
    folder, site = tmp_path / "empty", tmp_path / "site"
    # With a finished run in its place, `diagevo run smoke` resumes and has nothing left to train.
    shutil.copytree(smoke_run[0], folder / "runs/smoke", copy_function=link_weights_or_copy)
    path = os.pathsep.join([str(site / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(site)}

    def output_of(language, code):
        command = {"sh": ["bash", "-euc"], "python": [sys.executable, "-c"]}[language]
        result = subprocess.run([*command, code], cwd=folder, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, (code, result.stderr)
        return result.stdout

    (_, install), *blocks = re.findall(r"```(sh|python)\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    assert GIT_URL in install
    offline = f" --no-index --no-deps --no-build-isolation --target {shlex.quote(str(site))}"
    output_of("sh", install.strip().replace(GIT_URL, f"git+{REPOSITORY.as_uri()}") + offline)
    assert output_of("python", "import diagevo; print(diagevo.__file__)").startswith(str(site))

    assert {language for language, _ in blocks} == {"sh", "python"}
    for language, code in blocks:
        assert output_of(language, code), code

    # The guide's way to the accelerate configs needs no clone either.
    [copy_configs] = re.findall(r"^mkdir .*\ncp .*", (REPOSITORY / "docs/first-gpu-run.md").read_text(), re.MULTILINE)
    output_of("sh", copy_configs)
    assert (folder / "recipes/accelerate_configs/fsdp.yaml").is_file()


def link_weights_or_copy(source, target):
    """The weights are gigabytes, and nothing writes to them."""
    (os.link if source.endswith(".safetensors") else shutil.copy2)(source, target)


def test_the_guides_recipes_load(tmp_path):
    first, *additions = re.findall(r"```yaml\n(.*?)```", (REPOSITORY / "docs/your-own-model.md").read_text(), re.DOTALL)
    (tmp_path / "mine.yaml").write_text(first)
    for addition in additions:
        (tmp_path / "more.yaml").write_text(f"extends: mine.yaml\n{addition}")
        assert load_recipe(tmp_path / "more.yaml") != load_recipe(tmp_path / "mine.yaml")
