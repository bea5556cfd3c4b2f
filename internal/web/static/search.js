// The search box's suggestions, and the marks on what was found in a run.
import { all, byId, on } from "./dom.js";

// The box keeps the focus, without which the suggestions would close before the click.
on("mousedown", (event) => {
  if (event.target.closest("#suggestions")) event.preventDefault();
});

on("click", ({ target }) => {
  const chosen = target.closest("[data-search]");
  if (!chosen) return;
  const box = byId("search");
  box.value = chosen.dataset.search;
  box.focus();
  if (box.value.endsWith(":")) box.dispatchEvent(new Event("input"));
  else box.form.requestSubmit();
});

on("keydown", (event) => {
  if (!event.target.matches("#search, [data-search]")) return;
  const stops = all("#search, [data-search]");
  const direction = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (direction) {
    event.preventDefault();
    stops.at((stops.indexOf(event.target) + direction) % stops.length).focus();
  } else if (event.target.id !== "search" && (event.key === "Backspace" || event.key === "Escape" || /^\S$/.test(event.key))) {
    // Typing goes on in the box, and is no shortcut.
    event.stopImmediatePropagation();
    byId("search").focus();
  }
});

const maxMarks = 1000;

function markFound() {
  const sought = byId("found") && byId("find").defaultValue;
  if (!sought || !CSS.highlights) return;
  const pattern = new RegExp(sought.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");
  const marks = new Highlight();
  for (const root of all("#rows, #detail")) {
    for (const texts = document.createTreeWalker(root, NodeFilter.SHOW_TEXT); marks.size < maxMarks && texts.nextNode(); ) {
      const node = texts.currentNode;
      for (const { index, 0: text } of node.data.matchAll(pattern)) {
        marks.add(new StaticRange({ startContainer: node, startOffset: index, endContainer: node, endOffset: index + text.length }));
      }
    }
  }
  CSS.highlights.set("found", marks);
}

markFound();
on("htmx:after:swap", markFound);
