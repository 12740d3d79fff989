// What both browsers share: reading a search, and marking what it finds.
"use strict";

const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const EXCERPT = 300;

// Children that are strings become text nodes, so a model's text is never read as HTML.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// A pattern for each word, and for each phrase in quotes. A text must have them all.
function termsOf(query) {
  const parts = [...query.normalize("NFC").matchAll(/["“”]([^"“”]*)["“”]?|[^\s"“”]+/g)].map((found) => (found[1] ?? found[0]).trim());
  const escaped = (part) => part.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+");
  return parts.filter(Boolean).map((part) => new RegExp(escaped(part), "i"));
}

// An id is found whole, or by its part after the round. A search for 12 is not for every id that holds it.
const isId = (term, id) => Boolean(id) && [id, id.split("-").at(-1)].includes(term.exec(id)?.[0]);

// Equal scores keep their order.
const bestFirst = (items, scoreOf) => items.map((item) => [scoreOf(item), item]).sort(([a], [b]) => b - a).map(([, item]) => item);

// The places that the terms cover, as [start, end] in order and without overlaps.
function rangesOf(text, terms) {
  const found = terms.flatMap((term) => [...text.matchAll(new RegExp(term, "gi"))]);
  const ranges = [];
  for (const { index, 0: match } of found.sort((a, b) => a.index - b.index)) {
    const last = ranges.at(-1);
    if (last && index <= last[1]) last[1] = Math.max(last[1], index + match.length);
    else ranges.push([index, index + match.length]);
  }
  return ranges;
}

// The text from `from` to `to`, with the ranges marked.
function marked(text, ranges, from = 0, to = text.length) {
  const nodes = document.createDocumentFragment();
  for (const [start, end] of ranges) {
    if (end <= from || start >= to) continue;
    nodes.append(text.slice(from, Math.max(from, start)), element("mark", "", text.slice(Math.max(from, start), Math.min(to, end))));
    from = Math.min(to, end);
  }
  nodes.append(text.slice(from, to));
  return nodes;
}

// The start of a long text, or the part around its first match.
function excerpt(text, terms) {
  if (text.length <= EXCERPT) return text;
  const [start, end] = rangesOf(text, terms)[0] ?? [0, 0];
  const from = end < EXCERPT ? 0 : Math.max(0, start - EXCERPT / 3);
  return (from ? "…" : "") + text.slice(from, from + EXCERPT) + (from + EXCERPT < text.length ? "…" : "");
}
