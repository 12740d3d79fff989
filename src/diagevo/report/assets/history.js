// Keeps the filters and the place on the page in the browser's history, so that Back returns to both.
"use strict";

const valueKey = (control) => (control.type === "checkbox" ? "checked" : "value");

// The place is counted from the top of its section, because a filter changes the height of those above.
function remember() {
  const section = all("section").findLast((each) => each.getBoundingClientRect().top < innerHeight / 2) ?? byId("findings");
  const values = Object.fromEntries(all("input, select").map((control) => [control.id, control[valueKey(control)]]));
  history.replaceState({ values, section: section.id, top: section.getBoundingClientRect().top }, "");
}

function restore({ values, section, top }) {
  for (const control of all("input, select")) {
    if (!(control.id in values) || control[valueKey(control)] === values[control.id]) continue;
    control[valueKey(control)] = values[control.id];
    for (const kind of ["input", "change"]) control.dispatchEvent(new Event(kind));
  }
  scrollBy(0, (byId(section)?.getBoundingClientRect().top ?? top) - top);
}

function go(hash, arrive) {
  remember();
  history.pushState(null, "", hash);
  arrive();
  remember();
}

function startHistory(reveal) {
  const arrive = () => (history.state ? restore(history.state) : reveal(location.hash));
  let timer;
  history.scrollRestoration = "manual";
  for (const kind of ["input", "change", "scroll"]) {
    // Browsers limit how often the history may change.
    addEventListener(kind, () => (clearTimeout(timer), (timer = setTimeout(remember, 150))));
  }
  addEventListener("popstate", () => (clearTimeout(timer), arrive()));
  addEventListener("beforeunload", remember);
  document.addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="#"]');
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(link.hash, () => reveal(link.hash));
  });
  arrive();
}
