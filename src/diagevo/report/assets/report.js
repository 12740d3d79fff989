// Draws the charts and drives the memory browser.
"use strict";

document.body.classList.add("scripted");
const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const folded = (text) => text.normalize("NFKC").toLowerCase();

// Read before any formula is rendered, so that the search finds what the models wrote.
const causes = all(".cause").map((element) => {
  const skill = element.closest(".skill");
  const texts = [skill.querySelector(".label"), ...all(".searched", element)].map((part) => part.textContent);
  const sources = all(".prose, .answer", element).map((part) => [part, part.textContent]);
  return { element, skill, sources, text: folded(texts.join("\n")), showsMath: false };
});

// Only when a cause is open: a large memory holds some hundred thousand formulas.
function showText(cause) {
  const wantsMath = !byId("show-source").checked;
  if (!cause.element.open || cause.showsMath === wantsMath) return;
  cause.showsMath = wantsMath;
  for (const [part, source] of cause.sources) {
    part.replaceChildren(!wantsMath ? source : part.matches(".answer") ? answerWithMath(source) : withMath(source));
  }
}

function search() {
  const words = folded(byId("search").value).split(/\s+/).filter(Boolean);
  const state = byId("state").value;
  const isNarrowed = words.length > 0 || state !== "";
  const shown = causes.filter(({ element, text }) => {
    const matches = words.every((word) => text.includes(word) || word === folded(element.dataset.id));
    element.hidden = !matches || (state !== "" && element.dataset.state !== state);
    return !element.hidden;
  });
  const skills = new Set(shown.map((cause) => cause.skill));
  for (const skill of all(".skill")) {
    skill.hidden = isNarrowed && !skills.has(skill);
    skill.open = isNarrowed || causes.length <= 30;
  }
  byId("matches").textContent = `${shown.length} of ${causes.length} causes`;
}

function reveal(hash) {
  const cause = causes.find(({ element }) => [element.id, encodeURIComponent(element.id)].includes(hash.slice(1)));
  if (!cause) return;
  if (cause.element.hidden) {
    byId("search").value = byId("state").value = "";
    search();
  }
  cause.skill.open = cause.element.open = true;
  cause.element.scrollIntoView();
}

for (const cause of causes) cause.element.addEventListener("toggle", () => showText(cause));
for (const link of all('#findings a[href^="#"]')) link.addEventListener("click", () => reveal(link.hash));
byId("show-source").addEventListener("change", () => causes.forEach(showText));
byId("search").addEventListener("input", search);
byId("state").addEventListener("change", search);
search();
reveal(location.hash);

const config = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] };
for (const [id, { data, layout }] of Object.entries(JSON.parse(byId("figures").textContent))) {
  Plotly.newPlot(byId(`chart-${id}`), data, layout, config);
}
