// The names that the server offers: models, adapters, samplers and schedules.

import { call } from "./client.js";
import { signal } from "./signal.js";

let models = {};

export const modelsChanged = signal();
export const defaultModel = () => models.default;

/** [name, label] pairs. `kind` is a key of GET /api/v1/models. */
export const offered = (kind) =>
  (models[kind] ?? []).map((each) => (typeof each === "string" ? [each, each] : [each.name, each.label]));

/** A checkpoint's one family, or those that a LoRA may be for. Empty where nothing shows it. */
export const familiesOf = (kind, name) => models.families?.[kind]?.[name] ?? [];

/** What is in the folders and cannot run, each with its `name` and `reason`. */
export const unusable = () => models.unusable ?? [];

export const samplerLabel = (name) => new Map(offered("samplers")).get(name) ?? name;

export async function reloadModels() {
  const latest = await call("GET", "models");
  if (JSON.stringify(latest) === JSON.stringify(models)) return;
  models = latest;
  modelsChanged.raise();
}
