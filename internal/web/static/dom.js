// What the other scripts share. Refreshes replace elements, so every listener is on the document.

export const byId = (/** @type {string} */ id) => document.getElementById(id);
export const all = (/** @type {string} */ selector) => [...document.querySelectorAll(selector)];

/** @type {(type: string, listener: (event: any) => void) => void} */
export const on = (type, listener) => document.addEventListener(type, listener);

/** @param {HTMLInputElement | HTMLTextAreaElement | HTMLOptionElement} field */
const isChanged = (field) =>
  field.matches("option") ? field.selected !== field.defaultSelected : field.checked !== field.defaultChecked || (!field.matches("[type=checkbox]") && field.value !== field.defaultValue);

export const hasUnsentEdit = () => all(".edit :is(textarea, input, select option)").some(isChanged);

/** Whether a refresh would take away what the reader has typed, ticked or opened. */
export const holdsInput = () =>
  hasUnsentEdit() || all(":is(.search, .naming) input").some(isChanged) || all("[form=selection]:checked, .menu[open], :is(.search, .naming):focus-within, #scrubber:active").length > 0;

/** Whether a key is a shortcut, and not typing. @param {KeyboardEvent} event */
export const isShortcut = (event) =>
  !(event.metaKey || event.ctrlKey || event.altKey || event.defaultPrevented || byId("help").open || event.target.matches("textarea, select, input:not([type=checkbox], [type=range])"));
