// Puts the settings of an earlier picture in the form, as far as this server and this page can honour them.

import { call } from "./client.js";
import { hasField, readRequest, replaceRequest, startFrom } from "./composer.js";
import { asSentence, listed } from "./format.js";
import { defaultModel, offered } from "./models.js";

const MODELS = {
  model: "checkpoints",
  refiner: "checkpoints",
  vae: "vaes",
  instantid: "instantid",
  upscaler: "upscalers",
  "hires-upscaler": "upscalers",
};
const LISTS = {
  lora: "loras",
  embedding: "embeddings",
  controlnet: "controlnets",
  "ip-adapter": "ip_adapters",
  "text-encoder": "text_encoders",
};
const PICTURES = { image: "start image", mask: "mask", face: "face photo", pose: "pose photo" };
const LIST_PICTURES = { controlnet: "ControlNet guide", "ip-adapter": "reference picture", reference: "picture to edit" };
const LORA_TAG = /<lora:([^:>]+)(?::(-?[\d.]+))?(?::(-?[\d.]+))?>/g;
const MOST_FACTOR = 8;

/** A file's metadata may have a name without its folder, or with its extension. */
function installedAs(name, kind) {
  if (kind === "vaes" && name === "none") return name;
  if (kind === "upscalers" && name === "Lanczos") return name;
  const stem = (path) => path.split("/").at(-1).replace(/\.(safetensors|sft|gguf|ckpt|bin|pth?)$/i, "");
  const names = offered(kind).map(([each]) => each);
  if (kind === "checkpoints") names.push(defaultModel() ?? "");
  return names.find((each) => each === name) ?? names.find((each) => stem(each) === stem(name));
}

/** Returns the names that had to be left out. */
function keepInstalled(request) {
  const absent = [];
  const find = (name, kind) => installedAs(name, kind) ?? void absent.push(name);
  for (const [field, kind] of Object.entries(MODELS)) request[field] &&= find(request[field], kind);
  for (const [field, kind] of Object.entries(LISTS)) {
    for (const entry of request[field] ?? []) entry.name = find(entry.name, kind);
    request[field] &&= request[field].filter((entry) => entry.name);
  }
  if (!request.model) delete request["model-type"];
  if (request.model === defaultModel()) delete request.model;
  return absent;
}

/** The server keeps no uploads, so those in the form stand in. Returns what the form did not have. */
function keepPictures(request, current) {
  const absent = new Set();
  const carry = (to, from, field, noun) => {
    if (to[field] && !from?.[field]) absent.add(noun);
    to[field] &&= from?.[field];
  };
  for (const [field, noun] of Object.entries(PICTURES)) carry(request, current, field, noun);
  for (const [field, noun] of Object.entries(LIST_PICTURES)) {
    request[field]?.forEach((entry, i) => carry(entry, current[field]?.[i], "image", noun));
  }
  return [...absent];
}

/** The server records a second pass by its size. As a factor, it follows a later change of the first size. */
function preferFactor(request) {
  if (!request.size || !request["hires-size"]) return;
  const [from, to] = [request.size, request["hires-size"]].map((size) => size.split("x"));
  const factor = to[0] / from[0];
  if (factor !== to[1] / from[1] || !Number.isInteger(4 * factor) || factor <= 1 || factor > MOST_FACTOR) return;
  request["hires-scale"] = factor;
  delete request["hires-size"];
}

/** A file's metadata has its LoRAs as tags in the prompt: <lora:name:scale> or <lora:name:text scale:scale>. */
function withLorasListed(request) {
  const lora = [];
  const prompt = request.prompt.replace(LORA_TAG, (_, name, first = 1, second) => {
    lora.push({ name, scale: Number(second ?? first), "text-scale": second && Number(first) });
    return "";
  });
  return { ...request, prompt: prompt.trim(), lora };
}

export function reuse(settings, ...caveats) {
  const current = readRequest();
  const request = { format: current.format, ...structuredClone(settings) };
  if (request.format === "png") delete request.format;
  preferFactor(request);
  if (request.upscaler === "Lanczos") delete request.upscaler;
  if (request.grid) delete request.count;
  // The mask is the form's own, and the server finds its mode again.
  delete request["mask-mode"];
  const models = keepInstalled(request);
  const pictures = keepPictures(request, current);
  const lacking = Object.keys(request).filter((field) => request[field] !== undefined && !hasField(field));
  const notes = [
    lacking.length > 0 && `This page has no field for ${listed(lacking)}.`,
    models.length > 0 && `Not installed here: ${listed(models)}.`,
    pictures.length > 0 && `Add the ${listed(pictures)} again.`,
    ...caveats,
  ].filter(Boolean);
  const isWhole = models.length + lacking.length === 0 && !caveats.some(Boolean);
  replaceRequest(request, [isWhole ? "The settings are restored." : "The settings are restored in part.", ...notes].join(" "));
}

/** A picture that holds no settings becomes the start image. */
export async function reuseFile(file) {
  const { request, warnings } = await call("POST", "parameters", file).catch((error) => {
    if (error.code === "unreachable") throw error;
    return {};
  });
  if (!request) return startFrom(file, "That picture holds no settings, so it is now the start image.");
  reuse(request.literal ? request : withLorasListed(request), ...warnings.map(asSentence));
}
