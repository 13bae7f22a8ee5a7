// The policy selector, and the plan that the server foresees for the request in the form.

import { call } from "./client.js";
import { readRequest, requestChanged, writeRequest } from "./composer.js";
import { button, byId, el, fill } from "./dom.js";
import { formatBytes, formatSeconds, formatSize } from "./format.js";
import { showWarning } from "./notice.js";
import { planPicture } from "./plan_picture.js";
import { reporting } from "./toast.js";

const SETTLE_MS = 400;
const HINTS = {
  auto: "Whichever is predicted to be fastest.",
  replicate: "Load balancing: each device makes its own.",
  rows: "Rows: each device draws a band of every image.",
  shard: "Sharding: each device holds a part of the model.",
  map: "The server's device map is in force.",
};

let mode;
/** The request and mode whose plan is shown or awaited. */
let asked = null;
let timer;

function showMode(latest) {
  mode = latest;
  for (const input of byId("policy").querySelectorAll("input")) input.checked = input.value === mode;
  byId("policy-hint").textContent = HINTS[mode] ?? "";
}

function showPlan({ plan, error }) {
  const hint = (...content) => el("p", { class: "hint" }, ...content);
  byId("plan").ariaBusy = "false";
  byId("plan-time").textContent = plan?.fits ? `About ${formatSeconds(plan.seconds_per_image)} an image` : "";
  if (plan?.fits) fill(byId("plan"), planPicture(plan));
  else if (plan || error) fill(byId("plan"), hint((plan ?? error).message));
  else fill(byId("plan"), hint("Where each layer runs, and what it takes."), button("Show the plan", foresee));
}

function warnOf({ plan, error }) {
  if (plan && !plan.fits) {
    const size = plan.largest_size;
    // The largest size is that of the finished picture, so a second pass would outgrow it.
    const shrink = () => writeRequest({ ...readRequest(), size, "hires-scale": undefined, "hires-size": undefined });
    const needs = plan.minimum_bytes ? ` It needs ${formatBytes(plan.minimum_bytes)} on a device.` : "";
    showWarning(`This will not fit.${needs}`, size && [`Use ${formatSize(size)}`, shrink]);
  } else {
    // A request that is merely unfinished is no cause for alarm until it is submitted.
    showWarning(["no_face", "unknown_model"].includes(error?.code) && error.message);
  }
}

/** Asking wakes an unloaded engine and uploads the pictures, so it is skipped where the answer cannot have changed. */
export async function foresee() {
  const request = readRequest();
  const promptLoras = request.prompt.match(/<(?:lora|lyco):[^>]*>/gi);
  const question = JSON.stringify([mode, promptLoras, { ...request, prompt: null, negative: null, seed: null }]);
  if (question === asked) return;
  asked = question;
  byId("plan").ariaBusy = "true";
  const answer = await call("POST", "plan", request).then((plan) => ({ plan }), (error) => ({ error }));
  if (question !== asked) return;
  if (!answer.plan?.fits) asked = null;
  showPlan(answer);
  warnOf(answer);
}

export async function reloadPlacement() {
  const placement = await call("GET", "placement");
  if (mode && placement.mode !== mode) asked = null;
  showMode(placement.mode);
  if (asked === null) showPlan(placement);
}

export function startPlacement() {
  requestChanged.listen(() => {
    clearTimeout(timer);
    timer = setTimeout(foresee, SETTLE_MS);
  });
  // One after another, so that the last choice is the one in force.
  let changes = Promise.resolve();
  byId("policy").addEventListener("change", ({ target }) => {
    changes = changes.then(reporting(async () => {
      try {
        mode = (await call("PUT", "placement", { mode: target.value })).mode;
      } finally {
        if (target.checked) showMode(mode);
      }
      foresee();
    }));
  });
}
