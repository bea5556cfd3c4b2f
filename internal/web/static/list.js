// The list of runs: moving through it, and ticking runs.
import { all, byId, isShortcut, on } from "./dom.js";

function showTicked() {
  if (!byId("select-all")) return;
  const ticked = all("[form=selection]:checked").length;
  byId("selected").textContent = ticked ? `${ticked} selected` : "";
  byId("compare-selected").hidden = ticked > 2;
  byId("select-all").checked = ticked === all("[form=selection]").length;
  byId("select-all").indeterminate = ticked > 0 && !byId("select-all").checked;
}

on("change", ({ target }) => {
  if (target.id === "select-all") for (const box of all("[form=selection]")) box.checked = target.checked;
  showTicked();
});
addEventListener("pageshow", showTicked);

on("keydown", (event) => {
  if (!byId("select-all") || !isShortcut(event)) return;
  const rows = all(".runs tbody tr");
  const at = rows.indexOf(event.target.closest("tr"));
  if (event.key === "x") rows[at]?.querySelector("input").click();
  const direction = { j: 1, k: -1 }[event.key];
  if (direction) rows[Math.max(at + direction, 0)]?.querySelector("a").focus();
});
