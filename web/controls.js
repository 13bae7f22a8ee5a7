// The form's simple controls. Every control is {element, get(), set(value)}, where undefined leaves the field to the
// server. One whose choices come from the server also has refresh(), and one that depends on its neighbours
// adapt(values). A change by the user bubbles as an input event.

import { el, fill, iconButton } from "./dom.js";

export const announce = (element) => element.dispatchEvent(new Event("input", { bubbles: true }));

export const clamp = (value, least, most) => Math.min(most, Math.max(least, value));

let labels = 0;

/** A label beside `input`, or beside `content` that holds it. */
function row(label, input, content = input) {
  input.id = `field-${++labels}`;
  return el("div", { class: "row" }, el("label", { for: input.id }, label), content);
}

export function prose(label, placeholder, kind) {
  const area = el("textarea", { class: kind, "aria-label": label, placeholder });
  return { element: area, get: () => area.value || undefined, set: (value) => (area.value = value ?? "") };
}

export function word(label, placeholder) {
  const input = el("input", { placeholder, spellcheck: "false" });
  const set = (value) => (input.value = value ?? "");
  return { element: row(label, input), get: () => input.value.trim() || undefined, set };
}

export function flag(label) {
  const input = el("input", { type: "checkbox" });
  const set = (value) => (input.checked = Boolean(value));
  return { element: row(label, input), get: () => input.checked || undefined, set };
}

/**
 * A slider over the useful `range`, and a box that takes anything within `limits`. While the box is empty it shows
 * `blank`, and the slider rests at `usual`, and either may be a function of the values of its group.
 */
export function slider(label, { range, limits = range, step, usual, blank }) {
  const [min, max] = range;
  let rest;
  const knob = el("input", { type: "range", min, max, step, tabindex: -1, "aria-hidden": "true" });
  const box = el("input", { type: "number", min: limits[0], max: limits[1], step });
  const element = row(label, box, el("div", { class: "slider" }, knob, box));

  const get = () => {
    if (box.value === "") return undefined;
    return clamp(step === 1 ? Math.round(box.valueAsNumber) : box.valueAsNumber, ...limits);
  };
  const follow = () => {
    knob.value = get() ?? rest;
    knob.classList.toggle("unset", box.value === "");
  };
  const set = (value) => {
    box.value = value ?? "";
    follow();
  };
  knob.addEventListener("input", () => set(knob.value));
  knob.addEventListener("dblclick", () => {
    set(undefined);
    announce(box);
  });
  box.addEventListener("input", follow);
  box.addEventListener("change", () => set(get()));
  const adapt = (values) => {
    const now = (value) => (typeof value === "function" ? value(values) : value);
    rest = now(usual);
    box.placeholder = now(blank) ?? rest;
    follow();
  };
  return { element, get, set, adapt };
}

/**
 * `options()` gives [value, label] pairs, of which the first is the default. A value of "" leaves the field out.
 * `browse(value)` is another way to choose, which resolves to the next value.
 */
export function choice(label, options, browse) {
  const select = el("select");
  let wanted;
  const refresh = () => {
    const pairs = options();
    const unlisted = wanted && !pairs.some(([value]) => value === wanted) ? [[wanted, wanted]] : [];
    fill(select, [...pairs, ...unlisted].map(([value, text]) => el("option", { value }, text)));
    if (wanted) select.value = wanted;
  };
  const set = (value) => {
    wanted = value;
    refresh();
  };
  select.addEventListener("input", () => (wanted = select.value));
  refresh();
  const browser = browse && iconButton("grid", `Browse ${label.toLowerCase()}s`, async () => {
    const chosen = await browse(select.value);
    if (chosen === select.value) return;
    set(chosen);
    announce(select);
  });
  const content = browse ? el("div", { class: "browsable" }, select, browser) : select;
  return { element: row(label, select, content), get: () => select.value || undefined, set, refresh };
}

/** Text, because a seed may have more digits than a number holds. */
export function seed(label, blank = "random") {
  const input = el("input", { inputmode: "numeric", placeholder: blank });
  const set = (value) => (input.value = value ?? "");
  const get = () => {
    const text = input.value.trim();
    return /^\d{1,15}$/.test(text) ? Number(text) : text || undefined;
  };
  const randomise = iconButton("dice", blank === "random" ? "Random each time" : `Use ${blank}`, () => {
    set(undefined);
    announce(input);
  });
  return { element: row(label, input, el("div", { class: "seed" }, input, randomise)), get, set };
}

/** The control counts, and is seen, only while `condition` holds for the values of its group. */
export const onlyIf = (condition, control) => ({
  ...control,
  condition: (values) => condition(values) && (control.condition?.(values) ?? true),
});

/** Controls by field name, as one control whose value is an object. */
export function group(controls) {
  const entries = Object.entries(controls);
  const element = el("div", { class: "group" }, entries.map(([, control]) => control.element));

  const read = () => Object.fromEntries(entries.map(([name, control]) => [name, control.get()]));
  const applies = (name, values) => !controls[name].condition || controls[name].condition(values);
  const arrange = () => {
    const values = read();
    for (const [name, control] of entries) {
      control.element.hidden = !applies(name, values);
      control.adapt?.(values);
    }
  };
  const get = () => {
    const values = read();
    const given = Object.entries(values).filter(([name, value]) => value !== undefined && applies(name, values));
    return Object.fromEntries(given);
  };
  const set = (values) => {
    for (const [name, control] of entries) control.set(values[name]);
    arrange();
  };
  const refresh = () => {
    for (const [, control] of entries) control.refresh?.();
    arrange();
  };
  element.addEventListener("input", arrange);
  arrange();
  return { element, get, set, refresh };
}
