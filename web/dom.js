// Builds elements. Strings among the children become text nodes, so no data is ever read as markup.

export const byId = (id) => document.getElementById(id);

/** An attribute that is a function is a listener ("onclick"), and one that is false or null is left out. */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  fill(element, ...children);
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter((child) => child != null && child !== false));
}

export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  use.setAttribute("href", `/icons.svg#${name}`);
  svg.append(use);
  return svg;
}

export const button = (label, onclick) => el("button", { type: "button", onclick }, label);

export const iconButton = (name, label, onclick) =>
  el("button", { type: "button", class: "icon", title: label, "aria-label": label, onclick }, icon(name));

/** Sets the CSS variables that `values` names. */
export function withVariables(element, values) {
  for (const [name, value] of Object.entries(values)) element.style.setProperty(`--${name}`, value);
  return element;
}

/**
 * Returns a function that shows a list of items, each with a `key`, as the children of `parent`. An item keeps its
 * element, and with it the focus, for as long as it is listed. `make` gives {element, update(item), dispose()?}.
 */
export function keyedList(parent, make) {
  const views = new Map();
  return (items) => {
    const keys = new Set(items.map((item) => item.key));
    for (const [key, view] of views) {
      if (keys.has(key)) continue;
      view.dispose?.();
      view.element.remove();
      views.delete(key);
    }
    let next = parent.firstChild;
    for (const item of items) {
      if (!views.has(item.key)) views.set(item.key, make(item));
      const { element, update } = views.get(item.key);
      update(item);
      if (element === next) next = next.nextSibling;
      else parent.insertBefore(element, next);
    }
  };
}

/** Opens a dialog, and resolves to the value of the button that closed it: "" for Escape. */
export function answerOf(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}
