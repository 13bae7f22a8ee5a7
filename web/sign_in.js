// The API key, and the dialog that asks for it.

import { answerOf, byId } from "./dom.js";
import { recall, remember } from "./storage.js";

let key = recall("key");
let asking = null;

export const apiKey = () => key;

/** Resolves once there is a key to try after `refused`. Calls that were refused together share one dialog. */
export async function replaceKey(refused) {
  if (key === refused) await (asking ??= ask().finally(() => (asking = null)));
}

async function ask() {
  const input = byId("key");
  byId("key-refused").hidden = !key;
  do await answerOf(byId("sign-in"));
  while (!input.validity.valid);
  key = input.value.trim();
  input.value = "";
  remember("key", key);
}
