// Renders the LaTeX in a model's text. Everything else, and any formula that does not parse, stays as it was written.
"use strict";

const LONGEST_FORMULA = 4000;
const KATEX_OPTIONS = { trust: false, strict: "ignore", maxExpand: 200, maxSize: 10 };
const CLOSERS = { "$$": "$$", "\\[": "\\]", "\\(": "\\)" };
const OPENER = /\\[\\$]|\$\$?|\\[[(]|\\(?:boxed|fbox)\s*\{|\\begin\{([a-z]+\*?)\}/g;

// The formula that `opener` starts, as { tex, end, display }, or null.
function formulaAt(text, opener) {
  const [mark, environment] = opener;
  const from = opener.index + mark.length;
  const rest = text.slice(from, from + LONGEST_FORMULA);
  if (mark === "$") {
    // Prices are no formula: as in Pandoc, no space lies inside the signs, and no digit follows the second.
    const found = /^(?!\s)(?:\\.|[^\\$\n])+(?<!\s)\$(?!\d)/.exec(rest) ?? /^ (?=[^$\n]*[\\^_])[^$\n]+ \$(?!\d)/.exec(rest);
    return found && { tex: found[0].slice(0, -1), end: from + found[0].length, display: false };
  }
  const closer = environment ? `\\end{${environment}}` : CLOSERS[mark];
  if (closer) {
    const length = rest.indexOf(closer);
    const tex = environment ? mark + rest.slice(0, length) + closer : rest.slice(0, length);
    return length < 0 ? null : { tex, end: from + length + closer.length, display: mark !== "\\(" };
  }
  if (!mark.endsWith("{")) return null; // an escaped sign
  let depth = 1;
  for (const brace of rest.matchAll(/\\.|[{}]/g)) {
    depth += { "{": 1, "}": -1 }[brace[0]] ?? 0;
    if (depth === 0) return { tex: mark + rest.slice(0, brace.index + 1), end: from + brace.index + 1, display: false };
  }
  return null;
}

function rendered(tex, display) {
  const span = document.createElement("span");
  span.className = display ? "formula display" : "formula";
  try {
    // Models write 50% for a percentage, which LaTeX would take for the start of a comment.
    katex.render(tex.replace(/(?<!\\)%/g, "\\%"), span, { ...KATEX_OPTIONS, displayMode: display });
    return span;
  } catch {
    return null;
  }
}

// A formula that holds a match is marked as a whole.
function withMath(text, ranges) {
  const nodes = document.createDocumentFragment();
  let written = 0;
  OPENER.lastIndex = 0;
  for (let opener; (opener = OPENER.exec(text)); ) {
    const formula = formulaAt(text, opener);
    const span = formula && rendered(formula.tex, formula.display);
    if (!span) continue;
    const before = text.slice(written, opener.index);
    const isFound = ranges.some(([start, end]) => start < formula.end && end > opener.index);
    nodes.append(marked(text, ranges, written, written + (formula.display ? before.trimEnd() : before).length));
    nodes.append(isFound ? element("mark", "", span) : span);
    written = formula.end + (formula.display ? /^\s*/.exec(text.slice(formula.end, formula.end + 20))[0].length : 0);
    OPENER.lastIndex = written;
  }
  nodes.append(marked(text, ranges, written));
  return nodes;
}

// A model's text as the page shows it. An answer is bare LaTeX, without delimiters.
function displayed(text, terms, isAnswer = false) {
  const ranges = rangesOf(text, terms);
  if (byId("show-source").checked) return marked(text, ranges);
  const formula = isAnswer && /[\\^_]/.test(text) && text.length < LONGEST_FORMULA && rendered(text, false);
  return !formula ? withMath(text, ranges) : ranges.length ? element("mark", "", formula) : formula;
}
