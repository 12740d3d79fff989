// Drives the browser of the memory.
"use strict";

function startMemory(browseCandidates) {
  // Read before any formula is rendered, so that the search finds what the models wrote.
  const sourcesOf = (parts) => parts.map((part) => [part, part.textContent]);
  const labels = new Map(sourcesOf(all(".skill .label")));
  const causes = all(".cause").map((node) => {
    const skill = node.closest(".skill");
    const [title, ...sources] = sourcesOf(all(".searched, .answer", node));
    const heading = `${labels.get(skill.querySelector(".label"))}\n${title[1]}`;
    return { node, skill, title, heading, sources, texts: sources.map(([, text]) => text) };
  });
  let terms = [];

  // Only when a cause is open: a large memory holds some hundred thousand formulas.
  function showText({ node, sources }) {
    for (const [part, source] of node.open ? sources : []) part.replaceChildren(displayed(source, terms, part.matches(".answer")));
  }

  function showMatch(cause) {
    const [title, description] = cause.title;
    title.replaceChildren(marked(description, rangesOf(description, terms)));
    const elsewhere = terms.filter((term) => !term.test(cause.heading));
    const text = excerpt(cause.texts.find((each) => elsewhere.some((term) => term.test(each))) ?? "", elsewhere);
    const line = cause.node.querySelector(".excerpt");
    line.hidden = !text;
    line.replaceChildren(marked(text, rangesOf(text, terms)));
    showText(cause);
  }

  function search() {
    terms = termsOf(byId("search").value);
    const state = byId("state").value;
    const isNarrowed = terms.length > 0 || state !== "";
    const shown = causes.filter(({ node, heading, texts }) => {
      const has = (term) => term.exec(node.dataset.id)?.[0] === node.dataset.id || [heading, ...texts].some((text) => term.test(text));
      node.hidden = !terms.every(has) || (state !== "" && node.dataset.state !== state);
      return !node.hidden;
    });
    shown.forEach(showMatch);
    for (const [label, text] of labels) label.replaceChildren(marked(text, rangesOf(text, terms)));
    const skills = new Set(shown.map((cause) => cause.skill));
    for (const skill of all(".skill")) {
      skill.hidden = isNarrowed && !skills.has(skill);
      skill.open = isNarrowed || causes.length <= 30;
    }
    byId("matches").textContent = `${shown.length} of ${causes.length} causes`;
  }

  function reveal(hash) {
    const cause = causes.find(({ node }) => [node.id, encodeURIComponent(node.id)].includes(hash.slice(1)));
    if (!cause) return;
    if (cause.node.hidden) {
      byId("search").value = byId("state").value = "";
      search();
    }
    cause.skill.open = cause.node.open = true;
    cause.node.scrollIntoView();
  }

  for (const cause of causes) {
    cause.node.addEventListener("toggle", () => showText(cause));
    const button = cause.node.querySelector(".to-candidates");
    button?.addEventListener("click", () => browseCandidates(button.dataset.run, cause.node.dataset.id));
  }
  document.addEventListener("click", ({ target }) => reveal(target.closest('a[href^="#"]')?.hash ?? ""));
  byId("show-source").addEventListener("change", () => causes.forEach(showText));
  byId("search").addEventListener("input", search);
  byId("state").addEventListener("change", search);
  search();
  return reveal;
}
