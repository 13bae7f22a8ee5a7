// The dialog in which a mask is painted, by pointer or by keyboard.

import { clamp } from "./controls.js";
import { answerOf, byId, withVariables } from "./dom.js";
import { MaskCanvas } from "./mask_canvas.js";
import { maskZoom, zoomIn, zoomOut, zoomToFit } from "./mask_zoom.js";

const KEY_STEP = 0.02;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const dialog = byId("mask-editor");
const canvas = dialog.querySelector("canvas");
const tool = dialog.querySelector("form").elements.tool;
const brushSize = byId("brush-size");
let mask;
/** As fractions of the picture's sides. */
let position;

/** Resolves to the mask that the user leaves, which is `saved` if they cancel, and nothing if it is empty. */
export async function editMask(picture, saved) {
  const photo = await decoded(dialog.querySelector("img"), picture);
  mask = new MaskCanvas(canvas, photo.naturalWidth, photo.naturalHeight, saved && (await decoded(new Image(), saved)));
  withVariables(byId("mask-frame"), { ratio: canvas.width / canvas.height });
  tool.value = "brush";
  zoomToFit();
  moveTo(0.5, 0.5);
  const result = (await answerOf(dialog)) ? mask.toDataUrl() : saved;
  mask = null;
  return result;
}

async function decoded(image, source) {
  image.src = source;
  await image.decode();
  return image;
}

const point = () => [position[0] * canvas.width, position[1] * canvas.height];
/** The brush keeps its size on the screen, so zooming in makes it finer. */
const brushPixels = () => Math.max(1, (brushSize.valueAsNumber / 100 / maskZoom()) * Math.max(canvas.width, canvas.height));
const begin = () => mask.beginStroke(point(), brushPixels(), tool.value === "eraser");

function show() {
  withVariables(byId("brush"), { x: position[0], y: position[1], size: brushPixels() / canvas.width }).hidden = false;
  byId("mask-undo").ariaDisabled = String(!mask.canUndo);
}

function moveTo(x, y) {
  position = [x, y];
  mask.extendStroke(point());
  show();
}

function follow(event) {
  const box = canvas.getBoundingClientRect();
  moveTo((event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height);
}

function on(target, type, listener) {
  target.addEventListener(type, (event) => {
    if (!mask) return;
    listener(event);
    show();
  });
}

on(canvas, "pointerdown", (event) => {
  if (event.button !== 0 || !event.isPrimary) return;
  canvas.setPointerCapture(event.pointerId);
  mask.endStroke();
  follow(event);
  begin();
});
on(canvas, "pointermove", (event) => event.isPrimary && follow(event));
on(canvas, "lostpointercapture", () => mask.endStroke());
on(canvas, "blur", () => mask.endStroke());
on(canvas, "keyup", (event) => event.key === "Shift" && mask.endStroke());
on(canvas, "keydown", (event) => {
  const arrow = ARROWS[event.key];
  if (!arrow) return;
  event.preventDefault();
  if (event.shiftKey && !mask.isStroking) begin();
  moveTo(...position.map((value, axis) => clamp(value + (KEY_STEP / maskZoom()) * arrow[axis], 0, 1)));
  byId("brush").scrollIntoView({ block: "nearest", inline: "nearest" });
});
on(dialog, "keydown", (event) => {
  const keys = event.ctrlKey || event.metaKey ? { z: () => mask.undo() } : {
    b: () => (tool.value = "brush"),
    e: () => (tool.value = "eraser"),
    "[": () => brushSize.stepDown(),
    "]": () => brushSize.stepUp(),
    "+": zoomIn,
    "=": zoomIn,
    "-": zoomOut,
    0: zoomToFit,
  };
  if (!keys[event.key]) return;
  event.preventDefault();
  keys[event.key]();
});
// A second finger makes a pinch, so what the first has painted was not meant.
on(dialog, "pointerdown", (event) => !event.isPrimary && mask.isStroking && mask.undo());
// Only the Cancel button throws work away.
on(dialog, "cancel", (event) => {
  event.preventDefault();
  dialog.close(mask.canUndo ? "done" : "");
});
on(dialog, "wheel", show);
on(dialog, "click", show);
on(brushSize, "input", show);
on(byId("mask-undo"), "click", () => mask.undo());
on(byId("mask-invert"), "click", () => mask.invert());
on(byId("mask-clear"), "click", () => mask.clear());
