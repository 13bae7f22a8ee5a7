// Files that are dropped or pasted. A slot takes those aimed at it, and any other gives up its settings.

import { byId } from "./dom.js";
import { chooseFile } from "./files.js";
import { reuseFile } from "./reuse.js";
import { reporting } from "./toast.js";

/** No event reliably marks the end of a drag, but dragover repeats at least this often while one lasts. */
const DRAG_SILENCE_MS = 600;

const slotAt = (target) => target?.closest?.("[data-takes-files]");
let aimedAt;
let timer;

function showDrag(target) {
  aimedAt?.classList.remove("aimed");
  aimedAt = slotAt(target);
  aimedAt?.classList.add("aimed");
  byId("drop-hint").hidden = !target;
  clearTimeout(timer);
  if (target) timer = setTimeout(showDrag, DRAG_SILENCE_MS);
}

function receive(event, target, [file]) {
  if (!file) return;
  event.preventDefault();
  if (document.querySelector("dialog[open]")) return;
  const slot = slotAt(target);
  if (slot) slot.dispatchEvent(new CustomEvent("file", { detail: file }));
  else reporting(reuseFile)(file);
}

export function startDrops() {
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    showDrag(event.target);
  });
  document.addEventListener("drop", (event) => {
    showDrag(null);
    receive(event, event.target, event.dataTransfer.files);
  });
  document.addEventListener("paste", (event) => {
    // Word processors put a picture of the text beside the text.
    const isText = event.target.matches?.("textarea") && event.clipboardData.types.includes("text/plain");
    if (!isText) receive(event, document.activeElement, event.clipboardData.files);
  });
  byId("open-settings").addEventListener("click", reporting(async () => {
    const file = await chooseFile();
    if (file) await reuseFile(file);
  }));
}
