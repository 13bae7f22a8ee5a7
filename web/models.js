// The names that the server offers: models, adapters, samplers and schedules.

import { call } from "./client.js";
import { signal } from "./signal.js";

let models = {};
/** For each kind, the promise of its cards. */
let cards = {};

export const modelsChanged = signal();
export const defaultModel = () => models.default;

/** [name, label] pairs. `kind` is a key of GET /api/v1/models. */
export const offered = (kind) =>
  (models[kind] ?? []).map((each) => (typeof each === "string" ? [each, each] : [each.name, each.label]));

/** A checkpoint's one family, or those that a LoRA may be for. Empty where nothing shows it. */
export const familiesOf = (kind, name) => models.families?.[kind]?.[name] ?? [];

export function fitsFamily(kind, name, family) {
  const families = familiesOf(kind, name);
  return families.length === 0 || families.includes(family);
}

/** Resolves to the `name`, `thumbnail` and `trigger_words` of each of the "checkpoints" or the "loras". */
export const cardsOf = (kind) => (cards[kind] ??= call("GET", `models/${kind}`).then((reply) => reply.models));

/** What is in the folders and cannot run, each with its `name` and `reason`. */
export const unusable = () => models.unusable ?? [];

export const samplerLabel = (name) => new Map(offered("samplers")).get(name) ?? name;

export async function reloadModels() {
  cards = {};
  const latest = await call("GET", "models");
  if (JSON.stringify(latest) === JSON.stringify(models)) return;
  models = latest;
  modelsChanged.raise();
}
