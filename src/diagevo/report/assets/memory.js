// Drives the browser of the memory.
"use strict";

// Returns a function that opens the cause of a link.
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
  const mentions = sourcesOf(all(".with-math"));
  const skillsInOrder = all(".skill");
  let terms = [];

  // Only when a cause is open: a large memory holds some hundred thousand formulas.
  function showText({ node, sources }) {
    for (const [part, source] of node.open ? sources : []) part.replaceChildren(displayed(source, terms, part.matches(".answer")));
  }

  function showMatch(cause) {
    const [title, description] = cause.title;
    title.replaceChildren(displayed(description, terms));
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
    const inTitle = (cause, term) => isId(term, cause.node.dataset.id) || term.test(cause.title[1]);
    const inHeading = (cause, term) => inTitle(cause, term) || isId(term, cause.skill.dataset.id) || term.test(cause.heading);
    const shown = causes.filter((cause) => {
      const has = (term) => inHeading(cause, term) || cause.texts.some((text) => term.test(text));
      cause.node.hidden = !terms.every(has) || (state !== "" && cause.node.dataset.state !== state);
      return !cause.node.hidden;
    });
    const ranked = bestFirst(shown, (cause) => terms.filter((term) => inTitle(cause, term)).length + terms.filter((term) => inHeading(cause, term)).length);
    for (const cause of ranked) {
      cause.skill.append(cause.node);
      showMatch(cause);
    }
    for (const [label, text] of labels) label.replaceChildren(displayed(text, terms));
    const skills = new Set(ranked.map((cause) => cause.skill));
    for (const skill of terms.length ? skills : skillsInOrder) skill.parentNode.append(skill);
    for (const skill of skillsInOrder) {
      skill.hidden = isNarrowed && !skills.has(skill);
      skill.open = isNarrowed || causes.length <= 30;
    }
    byId("matches").textContent = `${shown.length} of ${causes.length} causes`;
  }

  function showMentions() {
    for (const [part, source] of mentions) part.replaceChildren(displayed(source, []));
  }

  function reveal(hash) {
    const cause = causes.find(({ node }) => [node.id, encodeURIComponent(node.id)].includes(hash.slice(1)));
    if (cause?.node.hidden) {
      byId("search").value = byId("state").value = "";
      search();
    }
    if (cause) cause.skill.open = cause.node.open = true;
    (cause?.node ?? byId(hash.slice(1)))?.scrollIntoView();
  }

  for (const cause of causes) {
    cause.node.addEventListener("toggle", () => showText(cause));
    const button = cause.node.querySelector(".to-candidates");
    button?.addEventListener("click", () => go("#candidates", () => browseCandidates(button.dataset.run, cause.node.dataset.id)));
  }
  byId("show-source").addEventListener("change", () => {
    showMentions();
    causes.forEach(showMatch);
    for (const [label, text] of labels) label.replaceChildren(displayed(text, terms));
  });
  byId("search").addEventListener("input", search);
  byId("state").addEventListener("change", search);
  showMentions();
  search();
  return reveal;
}
