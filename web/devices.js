// The hardware: each device's memory, load and job, by worker in a cluster, and the lamp in the top bar that sums them up.

import { call } from "./client.js";
import { tinted } from "./device_colours.js";
import { byId, el, keyedList, withVariables } from "./dom.js";
import { formatPercent, formatShare, plural, promptOf } from "./format.js";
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
  const [name, work] = [el("strong"), el("p", { class: "hint" })];
  const [memory, load, image] = [gauge("Memory"), gauge("Load"), gauge("Image")];
  const element = tinted(el("li", {},
    el("div", { class: "name" }, el("b", { class: "chip" }, id), name, work),
    el("div", { class: "gauges" }, memory.parts, load.parts, image.parts)), id);
  const update = (device) => {
    const job = device.job && findJob(device.job);
    const limit = device.limit_bytes || device.total_bytes;
    name.textContent = name.title = device.name;
    const activity = job ? promptOf(job.request) : device.job || device.progress !== null ? "Working" : "Idle";
    work.textContent = work.title = device.available ? activity : "Unavailable";
    element.classList.toggle("unavailable", !device.available);
    memory.set(device.used_bytes / Math.max(limit, 1), formatShare(device.used_bytes, limit));
    load.set(device.load, formatPercent(device.load));
    image.set(device.progress ?? 0, device.job ? formatPercent(device.progress) : "");
  };
  return { element, update };
}

function deviceList(parent) {
  const show = keyedList(parent, deviceView);
  return (devices) => show(devices.map((device) => ({ ...device, key: device.id })));
}

function workerView({ name }) {
  const [state, problem, list] = [el("small"), el("p", { class: "hint problem" }), el("ul", { class: "devices" })];
  const showOwn = deviceList(list);
  const update = (worker) => {
    const working = worker.devices.some((device) => device.job);
    state.textContent = STATES[worker.state]?.[0] ?? (working ? "Working" : "Ready");
    problem.textContent = worker.error ?? "";
    problem.hidden = !worker.error;
    showOwn(worker.devices);
  };
  return { element: el("li", {}, el("h3", {}, el("span", { title: name }, name), state), problem, list), update };
}

const showLocal = deviceList(byId("devices"));
const showWorkers = keyedList(byId("workers"), workerView);

function showLamp(state, text) {
  byId("lamp").dataset.state = state;
  byId("status").textContent = text;
}

export function showDevices(latest) {
  hardware = latest;
  const { state, error, devices, workers } = hardware;
  const working = devices.filter((device) => device.job).length;
  const [label, explanation] = STATES[state] ?? [];
  const devicesOf = (name) => devices.filter((device) => device.worker === name);
  showLocal(devicesOf(undefined));
  showWorkers(workers.map((worker) => ({ ...worker, key: worker.name, devices: devicesOf(worker.name) })));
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
