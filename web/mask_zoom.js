// Zooms and pans the picture in the mask editor: by its buttons, the wheel, the middle button or two fingers.

import { clamp } from "./controls.js";
import { byId, withVariables } from "./dom.js";
import { formatPercent } from "./format.js";

const MOST_ZOOM = 16;
const STEP = Math.SQRT2;
/** How far the wheel turns, in pixels, to double the size. */
const WHEEL_DOUBLING = 400;
const MIDDLE_BUTTON = 1;

const easel = byId("mask-easel");
const frame = byId("mask-frame");
/** Where each finger is, or the mouse while its middle button is down. */
const grips = new Map();
let zoom = 1;

/** 1 is the whole picture. */
export const maskZoom = () => zoom;

function centre() {
  const box = easel.getBoundingClientRect();
  return [box.left + easel.clientWidth / 2, box.top + easel.clientHeight / 2];
}

/** What was at the point `from` on the screen comes to `to`. */
function setZoom(wanted, from = centre(), to = from) {
  const before = frame.getBoundingClientRect();
  zoom = clamp(wanted, 1, MOST_ZOOM);
  withVariables(frame, { zoom });
  byId("mask-fit").textContent = formatPercent(zoom);
  const after = frame.getBoundingClientRect();
  const scale = after.width / before.width || 1;
  easel.scrollBy(after.left + (from[0] - before.left) * scale - to[0], after.top + (from[1] - before.top) * scale - to[1]);
}

export const zoomIn = () => setZoom(zoom * STEP);
export const zoomOut = () => setZoom(zoom / STEP);

export function zoomToFit() {
  grips.clear();
  setZoom(1);
}

/** The middle of the grips, and how far apart they are. */
function grasp() {
  const [one, other = one] = grips.values();
  return { middle: one.map((value, axis) => (value + other[axis]) / 2), span: Math.hypot(one[0] - other[0], one[1] - other[1]) };
}

easel.addEventListener("wheel", (event) => {
  // A sideways turn scrolls.
  if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) return;
  event.preventDefault();
  setZoom(zoom * 2 ** (-event.deltaY / WHEEL_DOUBLING), [event.clientX, event.clientY]);
}, { passive: false });
easel.addEventListener("pointerdown", (event) => {
  if (event.pointerType !== "touch" && event.button !== MIDDLE_BUTTON) return;
  grips.set(event.pointerId, [event.clientX, event.clientY]);
  if (event.button !== MIDDLE_BUTTON) return;
  event.preventDefault();
  easel.setPointerCapture(event.pointerId);
});
easel.addEventListener("pointermove", (event) => {
  if (!grips.has(event.pointerId)) return;
  const before = grasp();
  grips.set(event.pointerId, [event.clientX, event.clientY]);
  if (event.pointerType === "touch" && grips.size === 1) return;
  const after = grasp();
  setZoom(before.span > 0 ? (zoom * after.span) / before.span : zoom, before.middle, after.middle);
});
for (const type of ["pointerup", "pointercancel"]) easel.addEventListener(type, (event) => grips.delete(event.pointerId));
byId("mask-zoom-in").addEventListener("click", zoomIn);
byId("mask-zoom-out").addEventListener("click", zoomOut);
byId("mask-fit").addEventListener("click", zoomToFit);
