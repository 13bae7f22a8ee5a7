// Vary, Mend and Upscale: each sends a new job that starts from a finished picture.

import { fetchFile } from "./client.js";
import { group, prose, seed, slider } from "./controls.js";
import { answerOf, byId, fill } from "./dom.js";
import { fraction, upscaler, upscaleFactor } from "./fields.js";
import { readPicture } from "./files.js";
import { listed } from "./format.js";
import { submitJob } from "./jobs.js";
import { recall, remember } from "./storage.js";

/** The settings that say how to draw, and name neither a picture nor a size. */
const STYLE = ["prompt", "negative", "literal", "model", "model-type", "vae", "text-encoder", "prediction", "lora",
  "embedding", "steps", "guidance", "guidance-rescale", "sampler", "schedule", "clip-skip", "rng", "conventions"];
const PICTURES = ["image", "face", "controlnet", "ip-adapter", "reference"];
/** The server keeps no uploads, so a job that starts from pixels goes without these. */
const LEFT_OUT = { controlnet: "ControlNet", "ip-adapter": "reference pictures", face: "face photo", refiner: "refiner" };
const MOST_SEED = 2 ** 32;

const styleOf = (request) => Object.fromEntries(Object.entries(request).filter(([field]) => STYLE.includes(field)));
const pictureOf = async (image) => readPicture(await fetchFile(image.url));

function leftOutOf(request) {
  const nouns = Object.keys(LEFT_OUT).filter((field) => field in request).map((field) => LEFT_OUT[field]);
  return nouns.length > 0 ? ` It draws without the picture's ${listed(nouns)}.` : "";
}

/** Resolves to the values, or to nothing. The next dialog of that title begins with them, but for the picture's `own`. */
async function ask(title, hint, controls, usual, own = {}) {
  const fields = group(controls);
  fields.set({ ...(recall(title) ?? usual), ...own });
  byId("finish-title").textContent = byId("finish-go").textContent = title;
  byId("finish-hint").textContent = hint;
  fill(byId("finish-fields"), fields.element);
  if (!(await answerOf(byId("finish")))) return undefined;
  remember(title, Object.fromEntries(Object.entries(fields.get()).filter(([field]) => !(field in own))));
  return { ...usual, ...fields.get() };
}

/** A job that draws nothing first. It has the picture's seed, by which its result is named and found. */
const startingFrom = async (image) => ({ ...styleOf(image.request), seed: image.seed, image: await pictureOf(image), strength: 0 });

/** A variation seed needs the picture's own noise and inputs. Any other picture is drawn again from its pixels. */
export async function vary({ image }) {
  const count = slider("Images", { range: [1, 16], limits: [1, 256], step: 1, usual: 4 });
  const { request } = image;
  const isFromPixels = request["variation-strength"] || PICTURES.some((field) => field in request);
  const hint = isFromPixels ? `Draws over this picture, at the model's own size.${leftOutOf(request)}` : "Pictures that are near this one.";
  const values = await ask("Vary", hint, { amount: fraction("Amount", 0.15), count }, { amount: 0.15, count: 4 });
  if (!values) return;
  if (isFromPixels) {
    const percent = Math.max(Math.round(30 + 100 * values.amount), Math.ceil(100 / (request.steps ?? Infinity)));
    return submitJob({ ...styleOf(request), image: await pictureOf(image), strength: Math.min(1, percent / 100), count: values.count });
  }
  const towards = Math.floor(Math.random() * MOST_SEED);
  return submitJob({ ...request, count: values.count, "variation-strength": values.amount, "variation-seed": towards });
}

export async function mend({ image }) {
  const hint = `Draws each face again.${leftOutOf(image.request)} For anything else, start from the picture and paint a mask.`;
  const values = await ask("Mend", hint, {
    "detailer-strength": fraction("Change", 0.4),
    "detailer-prompt": prose("Prompt for the faces", "A prompt for the faces, in place of the picture's", "negative"),
    seed: seed("Seed", "the picture's"),
  }, {}, { "detailer-prompt": image.request["detailer-prompt"], seed: undefined });
  if (values) await submitJob({ ...(await startingFrom(image)), ...values, detailer: true });
}

export async function upscale({ image }) {
  const values = await ask("Upscale", `Redrawing adds detail. Each of its tiles takes as long as a picture.${leftOutOf(image.request)}`, {
    upscale: upscaleFactor(2),
    upscaler: upscaler("Upscaler", "Lanczos"),
    redraw: fraction("Redraw", 0, "off"),
  }, { upscale: 2 });
  if (!values) return;
  await submitJob({ ...(await startingFrom(image)), ...values, redraw: values.redraw || undefined });
}
