// The model in the form: its family, and the settings that it takes where the form says nothing.

import { call } from "./client.js";
import { defaultModel, familiesOf, fitsFamily, offered } from "./models.js";
import { signal } from "./signal.js";

let model;
/** What the defaults were last asked for. */
let asked;
let defaults = {};

export const chosenModelChanged = signal();

export const family = () => familiesOf("checkpoints", model ?? defaultModel())[0] ?? "SDXL";
export const isSdxl = () => family() === "SDXL";
export const takesReferences = () => family() === "FLUX.2 klein";
export const sideMultiple = () => (isSdxl() ? 8 : 16);

/** "steps", "guidance" or "size". Undefined until the server has said. */
export const modelDefault = (field) => defaults[field] ?? undefined;

/** The LoRAs that may be for its family. */
export const fittingLoras = () => offered("loras").filter(([name]) => fitsFamily("loras", name, family()));

/** An undefined `name` is the server's default. */
export async function chooseModel(name, type) {
  model = name;
  if (!defaultModel()) return;
  const query = String(new URLSearchParams({ model: name ?? defaultModel(), ...(type && { "model-type": type }) }));
  if (query === asked) return;
  asked = query;
  defaults = {};
  chosenModelChanged.raise();
  // A job for a model that cannot be opened says why.
  const answer = await call("GET", `defaults?${query}`).catch(() => ({}));
  if (query !== asked) return;
  defaults = answer;
  chosenModelChanged.raise();
}
