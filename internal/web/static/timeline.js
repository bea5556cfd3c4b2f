// Selecting a step or a span: by pointer, keys and scrubber.
import { all, byId, hasUnsentEdit, isShortcut, on } from "./dom.js";

const selectedRow = () => document.querySelector("#rows .row[aria-current]");
const stacked = matchMedia("(max-width: 860px)");

/** @param {HTMLElement} row */
function markSelected(row) {
  selectedRow()?.removeAttribute("aria-current");
  row.setAttribute("aria-current", "true");
  if (byId("scrubber")) byId("scrubber").value = row.dataset.n;
}

/** @type {HTMLElement | null} The row that the pane still shows while another loads. */
let shownRow = null;

function restoreSelection() {
  if (shownRow) markSelected(shownRow);
  shownRow = null;
  owed = 0;
}

on("htmx:after:request", ({ detail }) => {
  if (detail.ctx.response.status >= 400) restoreSelection();
});
on("htmx:error", restoreSelection);

/** @param {HTMLElement} row Scrolled to within the timeline alone, so that the page stays under the pointer. */
function reveal(row) {
  row.closest("details")?.setAttribute("open", "");
  const rows = byId("rows");
  const inView = Math.min(rows.clientHeight, Math.max(innerHeight - rows.getBoundingClientRect().top, 160));
  if (row.offsetTop < rows.scrollTop || row.offsetTop + row.offsetHeight > rows.scrollTop + inView) rows.scrollTop = row.offsetTop - (inView - row.offsetHeight) / 2;
}

/** How many steps the keys have asked for while a fold opens. Backwards is negative. */
let owed = 0;

/** @param {number} distance */
function moveSelection(distance) {
  const stops = all("#rows :is(.row, .fold button)");
  let at = stops.indexOf(selectedRow());
  for (owed += distance; owed !== 0; owed -= Math.sign(owed)) {
    const next = stops[at + Math.sign(owed)];
    if (next?.matches("button")) {
      next.click();
      break;
    }
    if (next) at += Math.sign(owed);
  }
  const to = stops[at];
  if (!to || to === selectedRow()) return;
  to.closest("details")?.setAttribute("open", "");
  to.focus({ preventScroll: true });
  to.scrollIntoView({ block: "nearest" });
  to.click();
}

on("keydown", (event) => {
  if (!byId("rows") || byId("replay-form") || !isShortcut(event)) return;
  const inRows = event.target.closest("#rows");
  const direction = { j: 1, k: -1, ...(inRows && { ArrowDown: 1, ArrowUp: -1 }) }[event.key];
  if (direction) {
    event.preventDefault();
    moveSelection(direction);
  } else if (inRows && event.key === "ArrowRight") {
    byId("detail").focus({ preventScroll: !stacked.matches });
  }
});

// The pane follows the scrubber over the steps that are listed. Any other takes a new timeline, once it is let go.
const scrubbedRow = () => document.querySelector(`#rows .row[data-n="${byId("scrubber").value}"]`);

on("input", ({ target }) => {
  const row = target.id === "scrubber" && scrubbedRow();
  if (!row) return;
  reveal(row);
  row.click();
});
on("change", ({ target }) => {
  if (target.id === "scrubber" && !scrubbedRow()) target.form.dispatchEvent(new Event("scrubbed"));
});

on("htmx:before:request", (event) => {
  const source = event.detail.ctx.sourceElement;
  if (!source.matches("#rows .row, .scrubber")) return;
  if (hasUnsentEdit() && !confirm("Leave the replay form and discard your edit?")) return event.preventDefault();
  if (source.matches(".scrubber")) return;
  shownRow ??= selectedRow();
  markSelected(source);
});

// The pane is kept tall enough that a shorter step does not move the timeline under the pointer.
on("htmx:before:swap", ({ detail: { ctx } }) => {
  if (ctx.target.id !== "detail" || stacked.matches) return;
  const top = Math.max(ctx.target.getBoundingClientRect().top, 0);
  ctx.target.style.minHeight = scrollY > 0 ? `${innerHeight - top}px` : "";
});

on("htmx:after:swap", (event) => {
  const { target, sourceElement, sourceEvent } = event.detail.ctx;
  if (owed !== 0) moveSelection(0);
  if (sourceElement.matches(".scrubber") && selectedRow()) reveal(selectedRow());
  if (target?.id !== "detail") return;
  shownRow = selectedRow() === sourceElement ? null : sourceElement;
  if (stacked.matches ? sourceEvent.isTrusted : target.getBoundingClientRect().top < 0) target.scrollIntoView();
});

// Below the timeline, a step that the address names would be out of sight.
if (stacked.matches && /[?&](step|span|n)=/.test(location.search)) byId("detail")?.scrollIntoView();
if (selectedRow()) reveal(selectedRow());
if (!stacked.matches && !byId("replay-form") && selectedRow()?.getBoundingClientRect().bottom > innerHeight) selectedRow().scrollIntoView({ block: "nearest" });
const fork = document.querySelector("#forks tr:has([aria-current])");
if (fork) byId("forks").scrollTop = fork.offsetTop - byId("forks").clientHeight / 2;
