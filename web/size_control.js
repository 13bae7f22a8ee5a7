// The size: shapes of one megapixel, which every family was trained at, or any width and height.

import { modelDefault, sideMultiple } from "./chosen_model.js";
import { announce, clamp } from "./controls.js";
import { el, iconButton, withVariables } from "./dom.js";
import { formatSize } from "./format.js";

const PRESETS = ["768x1344", "832x1216", "896x1152", "1024x1024", "1152x896", "1216x832", "1344x768"];
const LONGEST_PRESET_SIDE = 1344;
const [LEAST, MOST] = [64, 4096];

export function size() {
  const [width, height] = ["Width", "Height"].map((name) =>
    el("input", { type: "number", min: LEAST, max: MOST, placeholder: "auto", "aria-label": name }));
  const side = (input) =>
    input.value === "" ? undefined : clamp(Math.round(input.valueAsNumber / sideMultiple()) * sideMultiple(), LEAST, MOST);

  /** One side alone makes a square. */
  function get() {
    const [w, h] = [side(width), side(height)];
    return (w ?? h) && `${w ?? h}x${h ?? w}`;
  }

  function mark() {
    for (const preset of presets) preset.ariaPressed = String(preset.value === (get() ?? ""));
    width.placeholder = side(height) ?? "auto";
    height.placeholder = side(width) ?? "auto";
  }

  function set(value) {
    [width.value, height.value] = value?.split("x") ?? ["", ""];
    mark();
  }

  function pick(value) {
    set(value || undefined);
    announce(width);
  }

  const preset = (value, title, content) =>
    el("button", { type: "button", value, title, "aria-label": title, onclick: () => pick(value) }, content);
  const outline = (value) => {
    const [w, h] = value.split("x").map((pixels) => pixels / LONGEST_PRESET_SIDE);
    return withVariables(el("i"), { w, h });
  };
  const presets = [
    preset("", "Auto: the model's size, in the shape of any start image", "Auto"),
    ...PRESETS.map((value) => preset(value, formatSize(value), outline(value))),
  ];
  const swap = iconButton("swap", "Swap the sides", () => pick(get()?.split("x").reverse().join("x")));
  for (const input of [width, height]) {
    input.addEventListener("input", mark);
    input.addEventListener("change", () => (input.value = side(input) ?? ""));
  }
  function refresh() {
    for (const input of [width, height]) {
      input.step = sideMultiple();
      if (input !== document.activeElement) input.value = side(input) ?? "";
    }
    const usual = modelDefault("size");
    presets[0].title = `Auto: ${usual ? formatSize(usual) : "the model's size"}, in the shape of any start image`;
    mark();
  }

  refresh();
  const element = el("div", { class: "group", role: "group", "aria-label": "Size" },
    el("div", { class: "presets" }, presets),
    el("div", { class: "row" }, el("span", {}, "Size"), el("div", { class: "sides" }, width, swap, height)));
  return { element, get, set, refresh };
}
