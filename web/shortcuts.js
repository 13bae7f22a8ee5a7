// The keyboard's shortcuts, and the dialog that lists them.

import { isSdxl } from "./chosen_model.js";
import { byId, el, fill } from "./dom.js";
import { emphasise } from "./emphasis.js";
import { showGrid, tilesInRow } from "./gallery.js";
import { goToSearch } from "./gallery_tools.js";
import { isSelecting, setSelecting } from "./selection.js";
import { closeDrawer } from "./sidebar.js";
import { chooseNeighbour, chooseTile } from "./tiles.js";

const EMPHASIS = { ArrowUp: 0.1, ArrowDown: -0.1 };
const ROWS = { ArrowUp: -1, ArrowDown: 1 };

/** Presses a button, if it applies to what is on the stage. */
const press = (id) => () => byId(id).closest("[hidden]") || byId(id).click();
const pressForSelection = (id) => () => press(isSelecting() ? `${id}-selected` : id)();

/** [as it is listed, what it does, the action of each key]. These keys act only outside the fields. */
const SHORTCUTS = [
  ["Ctrl Enter", "Generate"],
  ["Ctrl ↑ ↓", "Weigh words in a prompt"],
  ["Esc", "Leave a field"],
  ["/", "Go to the prompt", { "/": () => document.querySelector("textarea").focus() }],
  ["← →", "Newer and older pictures", {
    ArrowLeft: () => chooseNeighbour(-1),
    ArrowRight: () => chooseNeighbour(1),
  }],
  ["L", "Follow the latest work", { l: () => chooseTile(null) }],
  ["G", "All pictures", { g: press("show-grid") }],
  ["F", "Find pictures", { f: () => byId("gallery").hidden || goToSearch() }],
  ["S", "Select several", { s: () => byId("gallery").hidden || byId("select").click() }],
  ["Z", "Actual size", { z: press("zoom") }],
  ["R", "Reuse these settings", { r: press("reuse") }],
  ["I", "Start from this picture", { i: press("start-from") }],
  ["V", "Vary", { v: press("vary") }],
  ["M", "Mend faces", { m: press("mend") }],
  ["U", "Upscale", { u: press("upscale") }],
  ["D", "Download", { d: pressForSelection("download") }],
  ["Del", "Delete", { Delete: pressForSelection("delete") }],
  ["H", "Hardware and queue", { h: press("show-sidebar") }],
  ["?", "This list", { "?": press("show-keys") }],
];
const ACTIONS = Object.assign({}, ...SHORTCUTS.map(([, , actions]) => actions));

function escape() {
  if (document.activeElement.matches("input, textarea, select")) return document.activeElement.blur();
  if (isSelecting()) return setSelecting(false);
  showGrid(false);
  closeDrawer();
}

function actionFor({ key = "", target, ctrlKey, metaKey, altKey }) {
  if (altKey || document.querySelector("dialog[open]")) return null;
  if (ctrlKey || metaKey) {
    if (key === "Enter") return () => byId("composer").requestSubmit();
    return key in EMPHASIS && isSdxl() && target.matches("textarea") && (() => emphasise(target, EMPHASIS[key]));
  }
  if (key === "Escape") return escape;
  if (target.matches("input, textarea, select")) return null;
  if (key in ROWS) return tilesInRow() > 0 && (() => chooseNeighbour(ROWS[key] * tilesInRow()));
  return ACTIONS[key.length === 1 ? key.toLowerCase() : key];
}

export function startShortcuts() {
  fill(byId("keys").querySelector("dl"), SHORTCUTS.flatMap(([keys, meaning]) =>
    [el("dt", {}, keys.split(" ").map((key) => el("kbd", {}, key))), el("dd", {}, meaning)]));
  byId("show-keys").addEventListener("click", () => byId("keys").showModal());
  document.addEventListener("keydown", (event) => {
    const action = actionFor(event);
    if (!action) return;
    event.preventDefault();
    if (!event.repeat || event.key.startsWith("Arrow")) action();
  });
}
