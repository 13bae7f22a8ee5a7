// Vary, Mend and Upscale: each sends a new job that starts from a finished picture.

import { fetchFile } from "./client.js";
import { group, prose, slider } from "./controls.js";
import { answerOf, byId, fill } from "./dom.js";
import { fraction, upscaler, upscaleFactor } from "./fields.js";
import { readPicture } from "./files.js";
import { submitJob } from "./jobs.js";
import { recall, remember } from "./storage.js";
import { chooseTile } from "./tiles.js";

/** The settings that say how to draw, and name neither a picture nor a size. */
const STYLE = ["prompt", "negative", "literal", "model", "model-type", "vae", "text-encoder", "prediction", "lora",
  "embedding", "steps", "guidance", "guidance-rescale", "sampler", "schedule", "clip-skip", "rng", "conventions"];
const PICTURES = ["image", "face", "controlnet", "ip-adapter", "reference"];
const MOST_SEED = 2 ** 32;

const styleOf = (request) => Object.fromEntries(Object.entries(request).filter(([field]) => STYLE.includes(field)));
const pictureOf = async (image) => readPicture(await fetchFile(image.url));

/** Resolves to the values, which the next dialog of that title begins with, or to nothing. */
async function ask(title, hint, controls, usual) {
  const fields = group(controls);
  fields.set(recall(title) ?? usual);
  byId("finish-title").textContent = byId("finish-go").textContent = title;
  byId("finish-hint").textContent = hint;
  fill(byId("finish-fields"), fields.element);
  if (!(await answerOf(byId("finish")))) return undefined;
  remember(title, fields.get());
  return { ...usual, ...fields.get() };
}

async function send(request) {
  await submitJob(request);
  chooseTile(null);
}

/** A variation seed needs the picture's own noise and inputs. Any other picture is drawn again from its pixels. */
export async function vary({ image }) {
  const count = slider("Images", { range: [1, 16], limits: [1, 256], step: 1, usual: 4 });
  const values = await ask("Vary", "Pictures that are near this one.", { amount: fraction("Amount", 0.15), count },
    { amount: 0.15, count: 4 });
  if (!values) return;
  const { request } = image;
  if (request["variation-strength"] || PICTURES.some((field) => field in request)) {
    const strength = Math.min(1, 0.3 + values.amount);
    return send({ ...styleOf(request), image: await pictureOf(image), strength, count: values.count });
  }
  const seed = Math.floor(Math.random() * MOST_SEED);
  return send({ ...request, count: values.count, "variation-strength": values.amount, "variation-seed": seed });
}

export async function mend({ image }) {
  const values = await ask("Mend", "Draws each face again. For anything else, start from the picture and paint a mask.", {
    "detailer-strength": fraction("Change", 0.4),
    "detailer-prompt": prose("Prompt for the faces", "A prompt for the faces, in place of the picture's", "negative"),
  }, {});
  if (values) await send({ ...styleOf(image.request), ...values, image: await pictureOf(image), strength: 0, detailer: true });
}

export async function upscale({ image }) {
  const values = await ask("Upscale", "Redrawing adds detail. Each of its tiles takes as long as a picture.", {
    upscale: upscaleFactor(2),
    upscaler: upscaler("Upscaler", "Lanczos"),
    redraw: fraction("Redraw", 0, "off"),
  }, { upscale: 2 });
  if (!values) return;
  await send({ ...styleOf(image.request), ...values, redraw: values.redraw || undefined, image: await pictureOf(image), strength: 0 });
}
