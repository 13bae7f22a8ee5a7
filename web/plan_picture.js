// A plan as a picture: the model as a U whose layers take their devices' colours, and a bar for each device's memory.

import { family } from "./chosen_model.js";
import { colourOf, tinted } from "./device_colours.js";
import { el, withVariables } from "./dom.js";
import { devicesNamed, formatBytes, formatShare, listed } from "./format.js";
import { blocksOf } from "./layers.js";

const STORES = { cpu: "Streamed from RAM", disk: "Streamed from disk" };

function headline({ groups, strategy, mesh }) {
  const [first] = groups;
  if (groups.length > 1) {
    const each = groups.every((group) => group.length === 1) ? "one on each device" : "each on a group of devices";
    return `${groups.length} images at once, ${each}.`;
  }
  if (first.length === 1) return `Everything runs on ${devicesNamed(first)}.`;
  if (strategy === "rows") {
    if (mesh.rows === first.length) return `Devices ${listed(first)} each draw a band of the image.`;
    const others = [mesh.cfg > 1 && "guidance passes", mesh.stages > 1 && "layers"].filter(Boolean);
    return `Devices ${listed(first)} share the ${others.join(", the ")} and ${mesh.rows} bands of the image.`;
  }
  if (strategy === "guidance-split") return `Devices ${listed(first)} each take a guidance pass.`;
  return `Devices ${listed(first)} share the layers.`;
}

/** The map describes the first group. Every other group holds a copy, as does each half of a guidance split. */
function holdersOf({ groups, strategy, mesh, stage_map: stageMap }, target, path) {
  if (target in STORES) return [target];
  if (stageMap) {
    // The target is a stage of the mesh. Every device decodes a band.
    const holds = (_, i) => path.startsWith("vae.") || Math.floor(i / mesh.rows) % mesh.stages === target;
    return groups.flatMap((group) => group.filter(holds));
  }
  if (strategy === "guidance-split") return groups.flat();
  const place = Math.max(0, groups[0].indexOf(target));
  return groups.map((group) => group[place % group.length]);
}

function layerCell(plan, { path, targets }) {
  const stripes = targets.map((target) => {
    const holders = holdersOf(plan, target, path);
    const percent = (i) => `${(100 * i) / holders.length}%`;
    const bands = holders.map((holder, i) => `${colourOf(holder)} ${percent(i)} ${percent(i + 1)}`);
    return withVariables(el("i", { "data-on": holders.join(" ") }), { bands: bands.join(", ") });
  });
  const places = targets.map((target) => STORES[target]?.toLowerCase() ?? devicesNamed(holdersOf(plan, target, path)));
  const kind = path.includes(".attentions.") ? "layer wide" : "layer";
  return el("span", { class: kind, title: `${path}: ${places.join(", then ")}` }, stripes);
}

function model(plan) {
  const blocks = blocksOf(plan.stage_map ?? plan.device_map, plan.stage_map ? 0 : plan.groups[0][0], family());
  const middle = (blocks.length - 1) / 2;
  const views = blocks.map(({ name, layers }, i) => {
    const side = i < middle ? "down" : i > middle ? "up" : "middle";
    const cells = el("div", {}, layers.map((layer) => layerCell(plan, layer)));
    return withVariables(el("div", { class: `block ${side}` }, el("small", {}, name), cells), {
      depth: middle - Math.abs(i - middle),
    });
  });
  return el("div", { class: "model", role: "img", "aria-label": headline(plan) }, views);
}

function memory(device) {
  const { id, planned_bytes: planned, limit_bytes: limit, resident_weight_bytes: weights } = device;
  const bar = el("div", { class: "bar memory", title: `${formatBytes(weights)} of weights` });
  const streamed = device.streamed_bytes_per_step;
  return tinted(el("li", {},
    el("b", { class: "chip" }, id),
    withVariables(bar, { part: planned / limit, weights: weights / limit }),
    el("small", {}, planned > 0 ? formatShare(planned, limit) : "Not needed"),
    streamed > 0 && el("small", { class: "streamed" }, `and ${formatBytes(streamed)} streamed in each step`)), id);
}

function legend(plan) {
  const entry = (kind, text) => el("span", { class: kind }, text);
  const stores = Object.keys(STORES).filter((store) => Object.values(plan.device_map).includes(store));
  return el("p", { class: "legend" }, entry("weights", "Weights"), entry("working", "Working memory"),
    stores.map((store) => tinted(entry("store", STORES[store]), store)));
}

export const planPicture = (plan) => [
  el("p", {}, headline(plan)),
  model(plan),
  el("ul", { class: "fullness" }, plan.devices.map(memory)),
  legend(plan),
  plan.reasons?.length > 0 &&
    el("details", {}, el("summary", {}, "Why"), plan.reasons.map((reason) => el("p", { class: "hint" }, reason))),
];
