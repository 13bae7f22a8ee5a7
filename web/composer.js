// The form as one request: reads it, writes it, and keeps a draft of it across visits.

import { chooseModel, chosenModelChanged } from "./chosen_model.js";
import { announce, group } from "./controls.js";
import { byId, el, fill } from "./dom.js";
import { makeSections } from "./fields.js";
import { isPicture, readPicture } from "./files.js";
import { modelsChanged, unusable } from "./models.js";
import { signal } from "./signal.js";
import { recall, remember } from "./storage.js";
import { toast } from "./toast.js";

const form = byId("composer");
const declared = makeSections();
const sections = declared.map(sectionView);
const controlOf = (field) => declared.find(({ controls }) => field in controls).controls[field];

export const hasField = (field) => declared.some(({ controls }) => field in controls);

/** Raised by the user's changes only. */
export const requestChanged = signal();

function sectionView({ title, needs, quiet, when = () => true, controls }) {
  const fields = group(controls);
  if (!title) return { ...fields, mark() {} };
  const badge = el("small");
  const lack = needs && el("p", { class: "hint" }, "None is installed for this model. Put one in ", el("code", {}, `${needs[1]}/`),
    " under ", el("code", {}, "--models-dir"), ".");
  const element = el("details", {}, el("summary", {}, title, badge), lack, fields.element);
  const get = () => (when() ? fields.get() : {});
  const mark = () => {
    element.hidden = !when();
    const values = Object.values(fields.get());
    const count = Array.isArray(values[0]) && !quiet ? values[0].length : quiet ? `${values.length} set` : "On";
    badge.textContent = values.length > 0 ? count : "";
    if (lack) lack.hidden = needs[0]().length > 0;
  };
  const set = (request) => {
    fields.set(request);
    if (!quiet) element.open = Object.keys(fields.get()).length > 0;
  };
  return { ...fields, element, get, set, mark };
}

export const readRequest = () => Object.assign({ prompt: "" }, ...sections.map((section) => section.get()));

function setSections(request) {
  // First, since the model says which of the other fields count.
  chooseModel(request.model, request["model-type"]);
  for (const section of sections) section.set(request);
}

/** Fields that `request` lacks go back to their defaults. */
export function writeRequest(request) {
  setSections(request);
  announce(form);
}

/** The same, with a message that offers to undo it. */
export function replaceRequest(request, message) {
  const before = readRequest();
  writeRequest(request);
  toast(message, () => writeRequest(before));
}

export async function startFrom(file, message = "This is now the start image.") {
  const image = await readPicture(file);
  replaceRequest({ ...readRequest(), image, mask: undefined }, message);
}

/** Photos stay out of the browser's storage. */
const withoutPictures = (request) =>
  JSON.parse(JSON.stringify(request, (_, value) => (isPicture(value) ? undefined : value)));

function showUnusable(element) {
  const models = unusable();
  element.hidden = models.length === 0;
  fill(element, el("summary", {}, "Models that cannot run", el("small", {}, String(models.length))),
    models.map(({ reason }) => el("p", { class: "hint" }, reason)));
}

export function startComposer() {
  const unusableList = el("details", { id: "unusable", hidden: true });
  const mark = () => sections.forEach((section) => section.mark());
  fill(byId("fields"), sections.map((section) => section.element), unusableList);
  setSections(recall("draft") ?? {});
  mark();

  const followModel = () => {
    const request = readRequest();
    chooseModel(request.model, request["model-type"]);
  };
  const refresh = () => {
    for (const section of sections) section.refresh();
    mark();
  };
  chosenModelChanged.listen(refresh);
  // A type that was set for one model says nothing of the next.
  controlOf("model").element.addEventListener("input", () => controlOf("model-type").set(undefined));
  form.addEventListener("input", () => {
    followModel();
    mark();
    remember("draft", withoutPictures(readRequest()));
    requestChanged.raise();
  });
  modelsChanged.listen(() => {
    refresh();
    followModel();
    showUnusable(unusableList);
  });
  byId("reset").addEventListener("click", () => replaceRequest({}, "The settings are back to their defaults."));
}
