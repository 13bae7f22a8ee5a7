// One passing message at a time.

import { button, byId, el, fill } from "./dom.js";

const SHOWN_MS = 8000;
const place = byId("toast");
let timer;

export function toast(message, undo) {
  const hide = () => fill(place);
  const undoButton = undo && button("Undo", () => {
    hide();
    undo();
  });
  fill(place, el("div", {}, el("span", {}, message), undoButton));
  clearTimeout(timer);
  timer = setTimeout(hide, SHOWN_MS);
}

/** Wraps a listener so that the user hears of its failure. */
export const reporting = (action) => async (...values) => {
  try {
    await action(...values);
  } catch (error) {
    toast(error.message);
  }
};
