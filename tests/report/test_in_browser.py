"""The report in Chromium, opened as a file."""

import shutil
from contextlib import contextmanager

import pytest
from helpers import edit_rows, editing
from playwright.sync_api import expect, sync_playwright

import diagevo
from diagevo.cli import main

CHARTS = "scores funnel plane modes causes length diversity difficulty pca reward kl entropy time tokens".split()  # noqa: SIM905
HOSTILE = (
    '</script><img src="x" onerror="window.hacked=1"><script>window.hacked=1</script><a href="//x.invalid">a</a>'
    r"<!-- {{ 7*7 }} %{x} $\href{javascript:window.hacked=1}{b}$ $\def\a{\a\a}\a$ \(\includegraphics{//x.invalid}\)"
)


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@contextmanager
def opened(browser, *runs, **options):
    """Fails if the page reports an error or asks for anything but itself."""
    assert main(["report", *map(str, runs), "--output", "page.html"]) == 0
    page, faults = browser.new_page(offline=True, **options), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: request.url.endswith("page.html") or faults.append(request.url))
    page.goto((runs[0].parent / "page.html").as_uri())
    yield page
    page.close()
    assert faults == []


def traces(page, chart):
    drawn = page.evaluate(f"document.getElementById('chart-{chart}').data")
    return {trace.get("name"): trace for trace in drawn if trace.get("visible", True)}


def test_the_page_answers_the_three_questions_and_draws_the_runs_own_numbers(browser, stored_run):
    worst = max(diagevo.load_memory(stored_run).causes, key=lambda cause: cause.frequency)
    with opened(browser, stored_run) as page:
        bad_at, done, helped = page.locator(".answers .card").all_inner_texts()
        assert worst.description in bad_at
        assert "Round 2: the challenger wrote 24 questions" in done
        assert "on sums:" in helped
        assert "paired 95 % interval" in helped
        for chart in CHARTS:
            expect(page.locator(f"#chart-{chart} .point").first).to_be_attached()
        assert {name: trace["y"] for name, trace in traces(page, "funnel").items()} == {
            "kept": [12, 11],
            "too_hard": [0, 1],
            "ambiguous": [7, 12],
            "malformed": [0, 16],
            "duplicate": [1, 0],
            "surplus": [20, 0],
        }
        assert traces(page, "modes")["epsilon"]["y"] == [1, 1 / 3]
        assert traces(page, "causes")["Active causes"]["y"] == [8, 11]
        assert len(traces(page, "scores")["sums"]["error_y"]["array"]) == 3
        assert sum(traces(page, "plane")["kept"]["customdata"]) == 11
        page.locator("#chart-plane .updatemenu-header").click()
        page.locator("#chart-plane .updatemenu-dropdown-button").first.click()
        assert sum(traces(page, "plane")["kept"]["customdata"]) == 12


def test_a_cause_is_found_and_shows_its_responses_side_by_side_with_math(browser, stored_run):
    with editing(stored_run / "round-002/memory.json") as memory:
        memory["causes"][1]["evidence"][0].update(
            agreeing_response=r"Zebra: $\frac{1}{2}$, \(x^2\) and \[\sqrt{2}\] give \boxed{50%}.",
            failed_response=r"It costs $5 and then $6. \(\notacommand\) \boxed{cut",
        )
    with opened(browser, stored_run) as page:
        page.fill("#search", "ZEBRA costs")
        expect(page.locator("#matches")).to_have_text("1 of 11 causes")
        cause = page.locator(".cause:visible")
        cause.locator("summary").click()
        agreeing, failed = cause.locator(".agreeing").first, cause.locator(".failed").first
        expect(agreeing.locator(".katex")).to_have_count(4)
        expect(failed).to_contain_text(r"It costs $5 and then $6. \(\notacommand\) \boxed{cut")
        assert agreeing.bounding_box()["y"] == failed.bounding_box()["y"]
        page.check("#show-source")
        expect(agreeing).to_contain_text(r"$\frac{1}{2}$")
        page.select_option("#state", "mastered")
        expect(page.locator(".skill:visible")).to_have_count(0)
        page.locator(".overview a").first.click()  # a link undoes the search
        expect(page.locator(page.url[page.url.index("#") :]).get_by_text("History")).to_be_visible()


def test_overlaid_runs_keep_a_models_text_as_text(browser, stored_run):
    other = shutil.copytree(stored_run, stored_run.with_name("<i>other"))
    edit_rows(other / "round-002/candidates.parquet", lambda row: {"question": HOSTILE, "pseudo_label": HOSTILE})
    with editing(other / "round-002/memory.json") as memory:
        memory["nodes"][0]["label"] = HOSTILE
        memory["causes"][0]["id"] = '"><b>'
        for cause in memory["causes"]:
            cause["description"] = HOSTILE
            cause["evidence"][0].update({key: HOSTILE for key in cause["evidence"][0] if key != "round"})
    with opened(browser, stored_run, other, viewport={"width": 420, "height": 800}) as page:
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.locator("#chart-length .legendtext").all_text_contents() == ["v1", "<i>other"]
        page.evaluate("p = document.getElementById('chart-pca'); p.scrollIntoView()")
        page.evaluate("Plotly.Fx.hover(p, [{curveNumber: p.data.findLastIndex(t => t.hovertext), pointNumber: 0}])")
        expect(page.locator("#chart-pca .hovertext")).to_contain_text('</script><img src="x"')
        expect(page.locator(".run").last).to_contain_text(HOSTILE)
        assert page.locator("main img, main b, main i, main script, main a:not([href^='#'])").count() == 0
        assert page.evaluate("window.hacked") is None
        assert page.evaluate("document.documentElement.scrollWidth") == 420
