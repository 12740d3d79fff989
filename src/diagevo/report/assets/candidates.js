// Drives the browser of candidates. All of them are searched, and one page of them is drawn.
"use strict";

const PAGE = 25;

function readCandidates(runs) {
  return runs.flatMap((run, place) =>
    run.rounds.flatMap((round) =>
      round.rows.map(([id, mode, fate, causes, repeats, responses, p1, text, label, source, fault, votes, training]) => (
        { run, place, round, id, mode, fate, causes, repeats, responses, p1, text, label, source, fault, votes, training }
      )),
    ),
  );
}

const whole = (number) => number.toLocaleString("en-US");
const percent = (share) => `${Math.round(100 * share)}\u00a0%`;
const successes = (row) => row.training.filter(([, reward]) => reward > 0).length;
const line = (title, ...content) => element("p", "", element("strong", "", `${title}: `), ...content);

// Formulas take longer to render than a search takes.
function whenInView(node, action) {
  const observer = new IntersectionObserver((entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    action();
  });
  observer.observe(node);
}

function voteTable(row, terms) {
  const votes = row.votes.map(([answer, count]) => [displayed(answer, terms, true), count]);
  const silent = row.responses - row.votes.reduce((sum, [, count]) => sum + count, 0);
  if (silent > 0) votes.push([element("span", "muted", "no answer"), silent]);
  const lines = votes.map(([answer, count]) => {
    const bar = element("span", "bar");
    bar.style.width = `${(8 * count) / row.responses}rem`;
    return element("tr", "", element("td", "text prose", answer), element("td", "", `${count} of ${row.responses}`), element("td", "text", bar));
  });
  return element("table", "votes", ...lines);
}

function trainingText(row) {
  if (!row.training.length) {
    if (row.fate !== "kept") return "Not trained on.";
    return row.round.isTrained ? "Kept, but the round's updates ended before its turn." : "The solver has not trained yet.";
  }
  const updates = [...new Set(row.training.map(([update]) => update))].map((update) => {
    const rewards = row.training.filter(([each]) => each === update).map(([, reward]) => reward);
    return `Rewards in update ${update}: ${rewards.join(", ")}.`;
  });
  return `${successes(row)} of ${row.training.length} responses ${row.round.success}. ${updates.join(" ")}`;
}

function candidateBody(row, terms) {
  const parts = [];
  if (row.text.length > EXCERPT) parts.push(element("div", "prose question", displayed(row.text, terms)));
  parts.push(line("Fate", `${row.fate}. ${row.fault || row.run.fates[row.fate]}`, row.repeats ? ` That one is ${row.repeats}.` : ""));
  if (row.source) parts.push(line("Source", marked(row.source, rangesOf(row.source, terms))));
  for (const id of row.causes) {
    const link = element("a", "", displayed(`${id} ${row.run.causes.get(id) ?? ""}`, terms));
    link.href = `#run${row.place + 1}-${encodeURIComponent(id)}`;
    parts.push(line("Targets", link));
  }
  if (row.label) parts.push(line("Label", element("span", "prose", displayed(row.label, terms, true))));
  if (row.votes) parts.push(line(`Votes of ${row.round.voter}`, "cast before this round's training."), voteTable(row, terms));
  parts.push(line("In training", trainingText(row)));
  if (/^\w[\w-]*$/.test(row.id)) parts.push(element("p", "muted", "The responses in full: ", element("code", "", `diagevo show RUN --id ${row.id}`)));
  return element("div", "evidence", ...parts);
}

function candidateNode(row, terms, isOverlay) {
  const facts = [
    isOverlay && row.run.name,
    `round ${row.round.number}`,
    row.mode,
    row.p1 !== null && `p1 ${percent(row.p1)}`,
    row.training.length > 0 && `in training ${successes(row)} of ${row.training.length}`,
  ];
  const id = marked(row.id, rangesOf(row.id, terms));
  const heading = element("span", "muted", " ", id, ` · ${facts.filter(Boolean).join(" · ")}`);
  if (row.label) heading.append(" · label ", element("span", "prose", displayed(excerpt(row.label, terms), terms, true)));
  const start = excerpt(row.text, terms);
  const text = element("div", "prose", marked(start, rangesOf(start, terms)));
  whenInView(text, () => text.replaceChildren(displayed(start, terms)));
  const node = element("details", "candidate", element("summary", "", element("span", row.fate === "kept" ? "badge kept" : "badge dropped", row.fate), heading, text));
  node.addEventListener("toggle", () => node.append(candidateBody(row, terms)), { once: true });
  return node;
}

// Returns a function that shows the candidates of one cause.
function startCandidates() {
  if (!byId("candidates")) return null;
  const runs = JSON.parse(byId("candidate-data").textContent).map((run) => ({ ...run, causes: new Map(run.causes) }));
  const rows = readCandidates(runs);
  const fates = all("#fates dt").map((term) => term.textContent);
  const controls = Object.fromEntries(["search", "run", "round", "mode", "fate", "cause", "trained"].map((name) => [name, byId(`candidate-${name}`)]));
  // Two runs may give one id to different causes.
  const causeKey = (place, id) => (runs.length > 1 ? `${place}:${id}` : id);
  const offer = (name, options) => controls[name].append(...options.map(([value, text]) => new Option(text, value)));
  offer("run", runs.map((run, place) => [place, run.name]));
  offer("round", [...new Set(rows.map((row) => row.round.number))].sort((a, b) => a - b).map((number) => [number, `Round ${number}`]));
  offer("mode", [...new Set(rows.map((row) => row.mode))].map((mode) => [mode, mode]));
  offer("fate", fates.map((fate) => [fate, fate]));
  runs.forEach((run, place) => {
    const prefix = runs.length > 1 ? `${run.name}: ` : "";
    const targeted = new Set(rows.flatMap((row) => (row.place === place ? row.causes : [])));
    offer("cause", [...run.causes].filter(([id]) => targeted.has(id)).map(([id, text]) => [causeKey(place, id), `${prefix}${id} ${text.slice(0, 70)}`]));
  });
  const inTitle = (row, term) => term.test(row.text) || isId(term, row.id);
  let [matching, terms, first] = [rows, [], 0];

  function draw() {
    const shown = matching.slice(first, first + PAGE);
    byId("candidate-list").replaceChildren(...shown.map((row) => candidateNode(row, terms, runs.length > 1)));
    byId("candidate-list").hidden = !shown.length;
    byId("candidate-page").textContent = shown.length ? `${whole(first + 1)} to ${whole(first + shown.length)} of ${whole(matching.length)}` : "";
    byId("candidate-previous").disabled = first === 0;
    byId("candidate-next").disabled = first + PAGE >= matching.length;
  }

  function filter() {
    for (const option of [...controls.cause.options].slice(1)) {
      option.hidden = controls.run.value !== "" && !option.value.startsWith(`${controls.run.value}:`);
      if (option.hidden && option.selected) controls.cause.value = "";
    }
    const [run, round, mode, fate, cause] = ["run", "round", "mode", "fate", "cause"].map((name) => controls[name].value);
    const onlyTrained = controls.trained.checked;
    [terms, first] = [termsOf(controls.search.value), 0];
    matching = rows.filter(
      (row) =>
        (!run || row.place === +run) &&
        (!round || row.round.number === +round) &&
        (!mode || row.mode === mode) &&
        (!fate || row.fate === fate) &&
        (!cause || row.causes.some((id) => causeKey(row.place, id) === cause)) &&
        (!onlyTrained || row.training.length > 0) &&
        terms.every((term) => inTitle(row, term) || term.test(row.label) || term.test(row.source) || [row.repeats, ...row.causes].some((id) => isId(term, id))),
    );
    matching = bestFirst(matching, (row) => terms.filter((term) => inTitle(row, term)).length);
    const counts = new Map(fates.map((name) => [name, 0]));
    for (const row of matching) counts.set(row.fate, counts.get(row.fate) + 1);
    const byFate = [...counts].filter(([, count]) => count).map(([name, count]) => `${whole(count)} ${name}`);
    byId("candidate-matches").textContent = `${whole(matching.length)} of ${whole(rows.length)} candidates${byFate.length ? ": " : ""}${byFate.join(", ")}`;
    draw();
  }

  for (const control of Object.values(controls)) control.addEventListener(control === controls.search ? "input" : "change", filter);
  for (const [name, step] of [["previous", -PAGE], ["next", PAGE]]) {
    byId(`candidate-${name}`).addEventListener("click", () => {
      first += step;
      draw();
      controls.search.scrollIntoView();
    });
  }
  byId("show-source").addEventListener("change", () => {
    const open = all(".candidate").map((node) => node.open);
    draw();
    all(".candidate").forEach((node, place) => (node.open = open[place]));
  });
  filter();

  return (place, id) => {
    for (const name of ["search", "run", "round", "mode", "fate"]) controls[name].value = "";
    [controls.trained.checked, controls.cause.value] = [false, causeKey(place, id)];
    filter();
    controls.search.scrollIntoView();
  };
}
