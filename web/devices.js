// The hardware: each device's memory, load and job, and the lamp in the top bar that sums them up.

import { call } from "./client.js";
import { tinted } from "./device_colours.js";
import { byId, el, keyedList, withVariables } from "./dom.js";
import { formatShare, plural, promptOf } from "./format.js";
import { findJob } from "./jobs.js";

const POLL_MS = 1500;
const STATES = {
  starting: ["Starting", "The engine is starting. Jobs will wait for it."],
  unloaded: ["Unloaded", "The model is unloaded, and the next job will load it."],
  failed: ["Engine failed", "The engine failed."],
};

let hardware = null;

function gauge(label) {
  const bar = el("div", { class: "bar" });
  const figure = el("small");
  const set = (part, text) => {
    withVariables(bar, { part });
    figure.textContent = text;
  };
  return { parts: [el("small", {}, label), bar, figure], set };
}

function deviceView({ id }) {
  const [name, work, memory, load] = [el("strong"), el("p", { class: "hint" }), gauge("Memory"), gauge("Load")];
  const element = tinted(el("li", {},
    el("div", { class: "name" }, el("b", { class: "chip" }, id), name, work),
    el("div", { class: "gauges" }, memory.parts, load.parts)), id);
  const update = (device) => {
    const job = device.job && findJob(device.job);
    const limit = device.limit_bytes || device.total_bytes;
    name.textContent = name.title = device.name;
    const activity = job ? promptOf(job.request) : device.job ? "Working" : "Idle";
    work.textContent = work.title = device.available ? activity : "Unavailable";
    element.classList.toggle("unavailable", !device.available);
    memory.set(device.used_bytes / Math.max(limit, 1), formatShare(device.used_bytes, limit));
    load.set(device.load, `${Math.round(100 * device.load)}%`);
  };
  return { element, update };
}

const showList = keyedList(byId("devices"), deviceView);

function showLamp(state, text) {
  byId("lamp").dataset.state = state;
  byId("status").textContent = text;
}

export function showDevices(latest) {
  hardware = latest;
  const { state, error, devices } = hardware;
  const working = devices.filter((device) => device.job).length;
  const [label, explanation] = STATES[state] ?? [];
  showList(devices.map((device) => ({ ...device, key: device.id })));
  if (working > 0 && !label) showLamp("working", `Working on ${plural(working, "device")}`);
  else showLamp(state, label ?? "Ready");
  byId("in-use").textContent = devices.length > 0 ? `${working} of ${plural(devices.length, "device")} in use` : "";
  byId("engine-state").textContent = error ?? explanation ?? "";
  byId("engine-state").hidden = !error && !explanation;
}

export function showOffline() {
  hardware = null;
  showLamp("failed", "Reconnecting");
}

export const reloadDevices = async () => showDevices(await call("GET", "devices"));

/** No event tells of a change in load, so it is fetched for as long as there is any. */
export async function pollDevices() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    const moving = hardware?.devices.some((device) => device.job || device.load > 0);
    if (moving && !document.hidden) await reloadDevices().catch(console.warn);
  }
}
