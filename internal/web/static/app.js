// What every page does beyond htmx: notices, refreshes, menus, copying and forms.
import { all, byId, hasUnsentEdit, holdsInput, on } from "./dom.js";
// The search box hears keys first, so that typing there is no shortcut.
import "./search.js";
import "./keys.js";
import "./list.js";
import "./review.js";
import "./timeline.js";

// Notices

/** @param {string} text The notice to show, or "" for none. */
function toast(text) {
  const box = byId("toast");
  if (box.textContent !== text) box.textContent = text;
  box.hidden = text === "";
}

// The page keeps what it shows when a request fails, until one succeeds.
on("htmx:after:request", (event) => {
  const { response, text } = event.detail.ctx;
  if (response.status < 400) return toast("");
  event.preventDefault();
  const explained = response.headers.get("Content-Type")?.startsWith("text/plain");
  toast(explained ? text : `The server answered with status ${response.status}.`);
});
on("htmx:error", () => toast("Backstep cannot be reached. What you see may be out of date."));

// A refresh waits while nobody looks, while the pane loads, and while the reader selects text.
on("htmx:before:request", (event) => {
  const busy = () => document.hidden || byId("detail")?.matches(".htmx-request") || !getSelection().isCollapsed || holdsInput();
  if (event.detail.ctx.sourceElement.id === "refresh" && busy()) event.preventDefault();
});

// The reader chose another step, or began to type, while this refresh was on its way.
on("htmx:before:swap", (event) => {
  const { sourceElement, request } = event.detail.ctx;
  if (sourceElement.id === "refresh" && (request.headers["HX-Current-URL"] !== location.href || holdsInput())) event.preventDefault();
});

// Copying. There is no clipboard on a plain-HTTP address other than loopback.

/** @type {(control: HTMLElement, text: string) => void} */
function flash(control, text) {
  control.dataset.title ??= control.textContent;
  control.textContent = text;
  setTimeout(() => (control.textContent = control.dataset.title), 2000);
}

/** @param {HTMLButtonElement} button */
async function copyElement(button) {
  const source = byId(button.dataset.copy);
  try {
    await navigator.clipboard.writeText(source.textContent);
    flash(button, "Copied");
  } catch {
    getSelection().selectAllChildren(source);
    flash(button, "Selected: copy it with your keyboard");
  }
}

/** @param {HTMLAnchorElement} link Where its text cannot be copied, it is opened. */
async function copyTarget(link) {
  try {
    const response = await fetch(link.href);
    if (!response.ok) throw new Error(response.statusText);
    await navigator.clipboard.writeText(await response.text());
    flash(link, "Copied");
  } catch {
    location.assign(link.href);
  }
}

on("click", (event) => {
  const within = (/** @type {string} */ selector) => event.target.closest(selector);
  for (const menu of all(".menu[open]")) menu.open = menu.contains(event.target);
  if (within("[data-confirm]") && !confirm(within("[data-confirm]").dataset.confirm)) event.preventDefault();
  if (within("[data-copy]")) copyElement(within("[data-copy]"));
  if (within("[data-copy-target]")) {
    event.preventDefault();
    copyTarget(within("[data-copy-target]"));
  }
  // A field that unfolds takes the focus at once, or what is typed next would be shortcuts.
  const unfolding = within("details:not([open]):has(> .naming) > summary")?.parentElement;
  if (unfolding) {
    event.preventDefault();
    unfolding.open = true;
    unfolding.querySelector("input:not([type=hidden])").focus();
  }
  if (within("[data-help]")) byId("help").showModal();
  if (within("#toast")) toast("");
});

// A replay costs money and a verdict moves on, so a second press must do nothing.
on("submit", (event) => {
  if (!event.target.matches(".edit, #verdict-form")) return;
  if (event.target.matches(".sent")) {
    event.preventDefault();
    toast("Still saving. That second press was ignored.");
  }
  event.target.classList.add("sent");
});

on("submit", (event) => {
  const name = event.target.matches("#views .naming") && event.target.elements.name.value.trim();
  if (all(".saved a").some((view) => view.textContent === name) && !confirm(`Replace the view “${name}” for everyone?`)) event.preventDefault();
});

// On a phone, the sections scroll sideways.
const section = document.querySelector(".sections [aria-current]");
if (section) section.parentElement.scrollLeft = section.offsetLeft - innerWidth / 2;

// Going back brings a form's values back, but not what was shown for them.
addEventListener("pageshow", () => {
  for (const form of all(".sent")) form.classList.remove("sent");
  if (hasUnsentEdit()) byId("replay-form")?.dispatchEvent(new Event("input"));
});
