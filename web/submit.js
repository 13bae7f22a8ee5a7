// The Generate button.

import { readRequest, requestChanged } from "./composer.js";
import { byId } from "./dom.js";
import { submitJob } from "./jobs.js";
import { showRefusal } from "./notice.js";
import { foresee } from "./placement.js";

async function submit(event) {
  event.preventDefault();
  try {
    await submitJob(readRequest());
  } catch (error) {
    showRefusal(error.message);
    return;
  }
  showRefusal(null);
  foresee();
  // On a phone the stage is above the form.
  window.scrollTo({ top: 0 });
}

export function startSubmit() {
  const label = () => {
    const { count = 1 } = readRequest();
    byId("generate").textContent = count > 1 ? `Generate ${count}` : "Generate";
  };
  byId("composer").addEventListener("submit", submit);
  byId("composer").addEventListener("input", () => showRefusal(null));
  requestChanged.listen(label);
  label();
}
