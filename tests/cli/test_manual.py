"""The manual's links lead somewhere, and its commands and recipes exist."""

import re
import shlex

import pytest
from helpers import REPOSITORY

from diagevo.cli import _parser, main
from diagevo.recipe.reading import bundled_names, load_recipe

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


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
