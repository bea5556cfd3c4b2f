// Shortcuts that a page declares: data-key="x" on a control, and data-go="x" for g and then x.
import { all, byId, isShortcut, on } from "./dom.js";

let afterG = false;

on("keydown", (event) => {
  const { key, target } = event;
  const form = target.closest("form.edit");
  if (form && key === "Enter" && (event.metaKey || event.ctrlKey)) {
    event.preventDefault();
    return form.requestSubmit();
  }
  if (key === "Escape") {
    for (const menu of all(".menu[open]")) {
      menu.open = false;
      menu.firstElementChild.focus();
    }
    if (target.matches("input, textarea")) {
      event.preventDefault();
      target.blur();
    }
  }
  // A stray key must not take an open form, and what was typed into it, away. A held one must not judge run after run.
  if (!isShortcut(event) || event.repeat || (byId("replay-form") && key !== "?")) return;
  const kind = afterG ? "go" : "key";
  afterG = !afterG && key === "g";
  const control = all(`[data-${kind}]`).find((candidate) => candidate.dataset[kind] === key && candidate.closest("[data-needs]")?.checkVisibility() !== false);
  if (!control) return;
  event.preventDefault();
  if (control.matches("input, textarea")) control.focus();
  else control.click();
});
