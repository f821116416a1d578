// Building elements. Strings always become text, never markup.

export function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat().filter(Boolean));
  return node;
}

export const button = (text, onclick, more = {}) => el("button", { type: "button", class: "h3-button", onclick, ...more }, text);

export const note = (kind, text) => el("p", { class: `h3-note ${kind}`, role: kind === "error" ? "alert" : null }, text);

// Draws only when `state` has changed, so that a button is not replaced between a press and its release.
export function whenChanged(draw) {
  let last;
  return (...state) => {
    const now = JSON.stringify(state);
    if (now !== last) draw(...state);
    last = now;
  };
}

export function duration(seconds) {
  if (seconds < 90) return `${Math.max(1, Math.round(seconds))} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const size = (bytes) => (bytes < 2 ** 30 ? `${Math.ceil(bytes / 2 ** 20)} MiB` : `${(bytes / 2 ** 30).toFixed(1)} GiB`);

export const dotted = (...parts) => parts.filter(Boolean).join(" · ");
