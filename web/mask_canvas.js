// A mask being painted: a history of marks on a canvas, where whatever is opaque will be repainted.

import { el } from "./dom.js";

const TINT = "#ff3d7f";

export class MaskCanvas {
  #context;
  #start = null;
  /** Each draws itself on the context. */
  #marks = [];
  #stroke = null;

  /** `saved` is an image of an earlier `toDataUrl`, or nothing. */
  constructor(canvas, width, height, saved) {
    Object.assign(canvas, { width, height });
    this.#context = canvas.getContext("2d", { willReadFrequently: true });
    Object.assign(this.#context, { fillStyle: TINT, strokeStyle: TINT, lineCap: "round" });
    if (!saved) return;
    this.#context.drawImage(saved, 0, 0, width, height);
    const pixels = this.#pixels();
    for (let i = 0; i < pixels.data.length; i += 4) pixels.data[i + 3] = pixels.data[i];
    this.#context.putImageData(pixels, 0, 0);
    this.#cover("source-in");
    this.#start = this.#pixels();
  }

  get canUndo() {
    return this.#marks.length > 0;
  }

  get isStroking() {
    return this.#stroke !== null;
  }

  /** Points and widths are in the canvas's pixels. */
  beginStroke(point, width, erases) {
    const stroke = { points: [point], width, mode: erases ? "destination-out" : "source-over" };
    this.#stroke = stroke;
    this.#mark(() => stroke.points.forEach((_, i) => this.#segment(stroke, i)));
  }

  extendStroke(point) {
    if (this.#stroke) this.#segment(this.#stroke, this.#stroke.points.push(point) - 1);
  }

  endStroke() {
    this.#stroke = null;
  }

  invert() {
    this.#mark(() => this.#cover("xor"));
  }

  clear() {
    this.#mark(() => this.#cover("destination-out"));
  }

  undo() {
    this.endStroke();
    this.#marks.pop();
    if (this.#start) this.#context.putImageData(this.#start, 0, 0);
    else this.#cover("destination-out");
    for (const mark of this.#marks) mark();
  }

  /** White on black, or nothing if nothing is painted. */
  toDataUrl() {
    const pixels = this.#pixels();
    const { data, width, height } = pixels;
    let painted = false;
    for (let i = 0; i < data.length; i += 4) {
      painted ||= data[i + 3] > 127;
      data[i] = data[i + 1] = data[i + 2] = data[i + 3];
      data[i + 3] = 255;
    }
    if (!painted) return undefined;
    const canvas = el("canvas", { width, height });
    canvas.getContext("2d").putImageData(pixels, 0, 0);
    return canvas.toDataURL();
  }

  #mark(draw) {
    this.#marks.push(draw);
    draw();
  }

  #pixels() {
    const { width, height } = this.#context.canvas;
    return this.#context.getImageData(0, 0, width, height);
  }

  #cover(mode) {
    const { width, height } = this.#context.canvas;
    this.#context.globalCompositeOperation = mode;
    this.#context.fillRect(0, 0, width, height);
  }

  #segment({ points, width, mode }, i) {
    const context = Object.assign(this.#context, { lineWidth: width, globalCompositeOperation: mode });
    context.beginPath();
    if (i === 0) {
      context.arc(...points[0], width / 2, 0, 2 * Math.PI);
      context.fill();
      return;
    }
    context.moveTo(...points[i - 1]);
    context.lineTo(...points[i]);
    context.stroke();
  }
}
