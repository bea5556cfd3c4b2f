// A reviewer's notes.
import { byId, on } from "./dom.js";

// What is typed is kept for the tab, so that undo, skip and Back bring it back.
const form = byId("verdict-form");
const keyOf = (/** @type {HTMLInputElement} */ field) => `backstep-${field.name}-${form.elements.run.value}`;

try {
  for (const field of form ? [form.elements.note, form.elements.category] : []) field.value = sessionStorage.getItem(keyOf(field)) ?? field.value;
  on("input", ({ target }) => {
    if (form?.contains(target)) sessionStorage.setItem(keyOf(target), target.value);
  });
} catch {
  // A browser that blocks storage starts each run empty.
}

// Saving a note replaces what had the focus, which then stays at that step.
let turn = null;
on("htmx:before:swap", ({ detail }) => (turn = detail.ctx.target.closest(".turn")));
on("htmx:after:swap", () => turn?.querySelector(".add-note > summary").focus());
