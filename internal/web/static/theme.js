// Applies the saved theme before the first paint, and switches it.
"use strict";

(() => {
  const root = document.documentElement;
  const key = "backstep-theme";
  try {
    root.dataset.theme = localStorage.getItem(key) ?? "system";
  } catch {
    // A browser that blocks storage follows the system on each new page.
  }

  document.addEventListener("click", (event) => {
    if (!event.target.closest("[data-theme-switch]")) return;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const shown = ["light", "dark"].includes(root.dataset.theme) ? root.dataset.theme : system;
    const next = shown === "dark" ? "light" : "dark";
    root.dataset.theme = next === system ? "system" : next;
    try {
      localStorage.setItem(key, root.dataset.theme);
    } catch {
      // As above.
    }
  });
})();
