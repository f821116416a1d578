// Building and redrawing elements. Strings always become text, never markup. A redraw never drops the keyboard's focus.

export function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

const controlsIn = (node) => [...node.querySelectorAll("a[href], button, input, select, textarea, video, [tabindex='0']")].filter((control) => control.checkVisibility());

// Runs `change`. If that removes or hides the control with the focus, the one that takes its place gets it, or else the pane.
export function keepingFocus(node, change) {
  const had = document.activeElement;
  if (had === node || !node.contains(had)) return change();
  const place = controlsIn(node).indexOf(had);
  change();
  const left = had.checkVisibility() ? [had] : controlsIn(node);
  (left[place] ?? left.at(-1) ?? node.closest(".h3-pane")).focus({ preventScroll: true });
}

export function fill(node, ...children) {
  keepingFocus(node, () => node.replaceChildren(...children.flat().filter(Boolean)));
  return node;
}

// Returns a function that draws a list in `parent`. An item keeps its element for as long as its `key` is in the list, so
// what is being typed, pressed or played there goes on. `build(item)` gives { node, update }; `update` runs at every draw.
export function keyed(parent, build) {
  let parts = new Map();
  return (items) => keepingFocus(parent, () => {
    const before = parts;
    parts = new Map(items.map((item) => [item.key, before.get(item.key) ?? build(item)]));
    for (const [key, { node }] of before) if (!parts.has(key)) node.remove();
    let next = parent.firstChild;
    for (const item of items) {
      const { node, update } = parts.get(item.key);
      if (node === next) next = next.nextSibling;
      else parent.insertBefore(node, next);
      update?.(item);
    }
  });
}

// Draws only when `state` has changed, so that a button is not replaced between a press and its release.
export function whenChanged(draw) {
  let last;
  return (...state) => {
    const now = JSON.stringify(state);
    if (now === last) return;
    last = now;
    draw(...state);
  };
}

// The second click of a double click is dropped: by then another button may lie under the pointer.
export const button = (text, act, more = {}) =>
  el("button", { type: "button", class: "h3-button", onclick: (event) => event.detail > 1 || act(), ...more }, text);

// Numbers are typed as text: a number box would hide a slip, or round a seed.
export const textBox = (more) => el("input", { type: "text", autocomplete: "off", ...more });

// Setting a box to the text that it has would move the cursor.
export function show(control, value) {
  if (control.value !== String(value)) control.value = value;
}

export const same = (values) => Object.fromEntries(values.map((value) => [value, String(value)]));

export const note = (kind, text) => el("p", { class: `h3-note ${kind}`, role: kind === "error" ? "alert" : null }, text);

export const options = (texts) => Object.entries(texts).map(([value, text]) => el("option", { value }, text));

// One of the page's columns. It takes the focus when the control that had it is gone.
export const pane = (id, name, ...children) => el("section", { id, class: "h3-pane", "aria-label": name, tabindex: -1 }, ...children);
