// What stands in the way of the request, shown above the button that submits it.

import { button, byId, el, fill } from "./dom.js";

let refusal = null;
let warning = {};

function show() {
  const message = refusal ?? warning.message;
  byId("notice").hidden = !message;
  fill(byId("notice"), el("p", {}, message), warning.remedy && button(...warning.remedy));
}

/** Why the server refused a submission, or null. It takes the place of a warning's message. */
export function showRefusal(message) {
  if (message === refusal) return;
  refusal = message;
  show();
}

/** What is foreseen to go wrong, or nothing. `remedy` is [label, action]. */
export function showWarning(message, remedy) {
  warning = { message, remedy };
  show();
}
