"""The report in Chromium, opened as a file."""

import re
import shutil
from contextlib import contextmanager

import pytest
from helpers import edit_rows, editing
from playwright.sync_api import expect, sync_playwright

import diagevo
from diagevo.cli import main
from diagevo.evaluation.scores import AVERAGES
from diagevo.store.tables import read_table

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
    page.wait_for_selector("body.drawn")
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
        assert "Round 2: the challenger wrote 40 candidates" in done
        assert "16 malformed, 13 otherwise dropped and 11 kept" in done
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
        assert len(traces(page, "scores")[""]["error_y"]["array"]) == 3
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
        page.fill("#search", '"costs zebra"')
        expect(page.locator("#matches")).to_have_text("0 of 11 causes")
        page.fill("#search", 'ZEBRA "costs  $5"')
        expect(page.locator("#matches")).to_have_text("1 of 11 causes")
        cause = page.locator(".cause:visible")
        cause.locator("summary").click()
        agreeing, failed = cause.locator(".agreeing").first, cause.locator(".failed").first
        expect(agreeing.locator(".katex")).to_have_count(4)
        expect(failed).to_contain_text(r"It costs $5 and then $6. \(\notacommand\) \boxed{cut")
        assert (agreeing.locator("mark").inner_text(), failed.locator("mark").inner_text()) == ("Zebra", "costs $5")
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
        page.fill("#candidate-search", "hacked")
        expect(page.locator("#candidate-matches")).to_contain_text("40 of 160 candidates")
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.locator("#chart-length .legendtext").all_text_contents() == ["v1", "<i>other"]
        page.evaluate("p = document.getElementById('chart-pca'); p.scrollIntoView()")
        page.evaluate("Plotly.Fx.hover(p, [{curveNumber: p.data.length - 1, pointNumber: p.data.at(-1).x.length - 1}])")
        expect(page.locator("#chart-pca .hovertext")).to_contain_text('</script><img src="x"')
        assert page.locator("main img, main a:not([href^='#'])").count() == 0
        page.check("#show-source")
        expect(page.locator(".run").last).to_contain_text(HOSTILE)
        assert page.locator("main img, main b, main i, main script, main a:not([href^='#'])").count() == 0
        assert page.evaluate("window.hacked") is None
        assert page.evaluate("document.documentElement.scrollWidth") == 420


def test_every_candidate_can_be_found_and_opened(browser, stored_run):
    rows = [row for n in (1, 2) for row in read_table(stored_run / f"round-00{n}/candidates.parquet").to_pylist()]
    attempts = read_table(stored_run / "round-002/attempts.parquet").to_pylist()
    trained = next(row for row in rows if row["cause_ids"] and any(a["question_id"] == row["id"] for a in attempts))
    [cause] = trained["cause_ids"]
    with opened(browser, stored_run) as page:

        def finds(wanted):
            expect(page.locator("#candidate-matches")).to_contain_text(f"{sum(map(wanted, rows))} of 80 candidates")

        seen = page.locator(".candidate summary").all_inner_texts()
        while page.is_enabled("#candidate-next"):
            page.click("#candidate-next")
            seen += page.locator(".candidate summary").all_inner_texts()
        assert all(row["id"] in text for row, text in zip(rows, seen, strict=True))
        assert set(page.locator("#fates dt").all_inner_texts()) == {row["reason"] for row in rows}

        page.fill("#candidate-search", '"pens and loses"')
        finds(lambda row: "pens and loses" in (row["question"] or row["output"]))
        assert set(page.locator("#candidate-list mark").all_inner_texts()) == {"pens and loses"}
        page.fill("#candidate-search", "")
        for name, value in (("round", "2"), ("mode", "single"), ("fate", "malformed")):
            page.select_option(f"#candidate-{name}", value)
        finds(lambda row: row["id"] > "r002" and (row["mode"], row["reason"]) == ("single", "malformed"))

        page.click(f"#run1-{cause} summary")
        page.click(f"#run1-{cause} .to-candidates")
        finds(lambda row: cause in row["cause_ids"])
        (one := page.locator(".candidate", has_text=trained["id"])).locator("summary").click()
        right = sum(a["reward"] > 0 for a in attempts if a["question_id"] == trained["id"])
        for text in (
            f"Label: {trained['pseudo_label']}",
            "Votes of the solver of round 1",
            f"{right} of 4 responses had",
        ):
            expect(one).to_contain_text(text)
        expect(one.locator(".votes tr").first).to_contain_text(f"{trained['votes'][0]['count']} of 6")


def test_charts_can_be_read_and_an_overlay_says_how_its_runs_differ(browser, stored_run):
    other = shutil.copytree(stored_run, stored_run.with_name("other"))
    (other / "recipe.yaml").write_text((other / "recipe.yaml").read_text().replace("tau: 1.6", "tau: 2.0"))
    with opened(browser, stored_run, other) as page:
        summary = " ".join(page.inner_text("#differences").split())
        assert "Settings that differ filter.tau 1.6 2.0 Outcomes" in summary
        assert "sums minus v1" in summary

        under, over = traces(page, "length").values()
        assert under["y"] == over["y"]
        assert under["line"]["width"] > over["line"]["width"]
        assert all(tick.isdecimal() for tick in page.locator("#chart-causes .ytick").all_text_contents())

        def colours(*charts):
            drawn = (trace for chart in charts for trace in traces(page, chart).values())
            return {trace.get("line", trace.get("marker")).get("color") for trace in drawn}

        assert not colours("pca") & colours("funnel", "time", "length", "reward")
        ticks = page.locator("#chart-pca .xtick, #chart-pca .ytick").all_text_contents()
        page.locator("#chart-pca .updatemenu-header").click()
        page.locator("#chart-pca .updatemenu-dropdown-button").first.click()
        assert page.locator("#chart-pca .xtick, #chart-pca .ytick").all_text_contents() == ticks

        page.evaluate("Plotly.Fx.hover('chart-reward', [{curveNumber: 1, pointNumber: 1}])")
        hover = re.compile(r"v1: solver, update 2 of round 1: \S?0(\.\d{1,4})?$")
        expect(page.locator("#chart-reward .hovertext")).to_have_text(hover)


def test_nine_benchmarks_and_a_task_of_ones_own_each_get_a_chart_that_can_be_read(browser, stored_run):
    for file in stored_run.glob("eval/*/scores.json"):
        with editing(file) as scores:
            task = scores["tasks"]["sums"]
            scores["tasks"] |= dict.fromkeys(AVERAGES["overall"], task)
            scores["averages"] = {name: {"accuracy": task["accuracy"], "judged_accuracy": None} for name in AVERAGES}
    other = shutil.copytree(stored_run, stored_run.with_name("a-very-long-name-of-a-run-" * 5))
    with opened(browser, stored_run, other) as page:
        assert page.inner_text("#leader").startswith("No run is measurably ahead on overall average after round 2")
        titles = page.locator("figcaption strong").all_inner_texts()
        assert titles[:13] == ["overall average", "math average", "general average", "sums", *AVERAGES["overall"]]
        heights = page.evaluate("[...document.querySelectorAll('.nsewdrag')].map((each) => each.getBBox().height)")
        assert min(heights) >= 130


def test_back_returns_to_the_place_and_the_filters_and_search_ranks_titles_first(browser, stored_run):
    with editing(stored_run / "round-002/memory.json") as memory:
        memory["causes"][0]["evidence"][0]["question"] = "A zebra?"
        (last := memory["causes"][-1])["description"] = r"Count each zebra as $x^2$"
    with opened(browser, stored_run, viewport={"width": 390, "height": 700}) as page:
        assert "filter.p_low (0.25)" in page.inner_text("#fates")
        page.fill("#search", "zebra")
        assert page.locator(".cause:visible").first.get_attribute("data-id") == last["id"]
        expect(page.locator(".cause:visible summary .katex")).to_have_count(1)
        page.fill("#search", last["node_id"])
        expect(page.locator(f"#run1-{last['id']}")).to_be_visible()

        page.fill("#search", "no such words")
        (link := page.locator(".overview a").first).scroll_into_view_if_needed()
        place = link.bounding_box()["y"]
        link.click()
        cause = page.locator(page.url[page.url.index("#") :])
        assert cause.bounding_box()["y"] >= page.locator("nav").evaluate("nav => nav.getBoundingClientRect().bottom")
        cause.locator(".to-candidates").click()
        narrowed = page.inner_text("#candidate-matches")
        page.reload()
        expect(page.locator("#candidate-matches")).to_have_text(narrowed)
        page.go_back()
        expect(page.locator("#candidate-matches")).to_contain_text("80 of 80")
        page.go_back()
        expect(page.locator("#matches")).to_have_text("0 of 11 causes")
        assert link.bounding_box()["y"] == pytest.approx(place, abs=2)
