"""The manual's links lead somewhere, its commands and recipes exist, and the README works as it is written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import REPOSITORY, STORED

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
            for words in (shlex.split(line.partition(" > ")[0], comments=True) for line in block.splitlines()):
                if "diagevo" in words:
                    yield words[words.index("diagevo") + 1 :]


def test_links_lead_somewhere():
    links = [
        (page, *link)
        for page in (*PAGES, REPOSITORY / "CHANGELOG.md")
        for link in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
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
    (_, install), *blocks = re.findall(r"```(sh|python)\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    output_of = installed(install, tmp_path)
    assert {language for language, _ in blocks} == {"sh", "python"}
    for language, code in blocks:
        assert output_of(language, code), code


@pytest.mark.slow
def test_the_guide_leads_from_the_wheel_to_a_table(tmp_path):
    guide = (REPOSITORY / "docs/first-experiment.md").read_text()
    install, init, *steps = re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)
    output_of, folder = installed(install, tmp_path), tmp_path / "empty"
    output_of("sh", init)

    # The guide's edit, and one more that puts the tiny model in the place of the real one.
    [edit] = re.findall(r"```yaml\n(.*?)```", guide, re.DOTALL)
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


def test_the_guides_recipes_load(tmp_path):
    first, *additions = re.findall(r"```yaml\n(.*?)```", (REPOSITORY / "docs/your-own-model.md").read_text(), re.DOTALL)
    (tmp_path / "mine.yaml").write_text(first)
    for addition in additions:
        (tmp_path / "more.yaml").write_text(f"extends: mine.yaml\n{addition}")
        assert load_recipe(tmp_path / "more.yaml") != load_recipe(tmp_path / "mine.yaml")
