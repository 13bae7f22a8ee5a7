// The request's fields as sections of the form, under the API's own names and with its limits.

import { fittingLoras, isSdxl, modelDefault, takesReferences } from "./chosen_model.js";
import { choice, flag, group, onlyIf, prose, seed, slider, word } from "./controls.js";
import { list } from "./list_control.js";
import { browse } from "./model_browser.js";
import { defaultModel, familiesOf, offered } from "./models.js";
import { mask, picture } from "./picture_controls.js";
import { size } from "./size_control.js";
import { triggerWords } from "./trigger_words.js";

const UNION_TYPES = ["openpose", "depth", "softedge", "canny", "normal", "segment", "tile", "repaint"];
const SDXL_SCHEDULES = ["leading", "ays"];

const named = (label, kind, blank) => choice(label, () => [...(blank ? [["", blank]] : []), ...offered(kind)]);
const fixed = (label, pairs) => choice(label, () => pairs);
export const fraction = (label, usual, blank) => slider(label, { range: [0, 1], step: 0.05, usual, blank });
const weight = (label, usual, blank) => slider(label, { range: [0, 2], limits: [-10, 10], step: 0.05, usual, blank });
const usual = (field, otherwise) => () => modelDefault(field) ?? otherwise;
const steps = (label, blank) => slider(label, { range: [1, 60], limits: [1, 1000], step: 1, usual: usual("steps", 30), blank });
const pixels = (label, most, usual, least = 0) => slider(label, { range: [0, 64], limits: [least, most], step: 1, usual, blank: "auto" });
export const upscaler = (label, blank) =>
  choice(label, () => [["", blank], ...(blank === "Lanczos" ? [] : [["Lanczos", "Lanczos"]]), ...offered("upscalers")]);
export const upscaleFactor = (usual, blank) => slider("Factor", { range: [1, 4], limits: [1, 8], step: 0.25, usual, blank });
/** At its least value the control is off. */
const above = (least, control) => ({ ...control, get: () => (control.get() > least ? control.get() : undefined) });
const forSdxl = (control) => onlyIf(isSdxl, control);
const forTransformers = (control) => onlyIf(() => !isSdxl(), control);

const listOf = (noun, names, most, others, browse) =>
  list({ noun, most, names, browse, makeEntry: () => group({ name: choice("Name", names), ...others() }) });
const adapters = (noun, kind, most, others) => listOf(noun, () => offered(kind), most, others);

const withFamily = (name) => [name, ...familiesOf("checkpoints", name)].join(" · ");

async function browseModels(value) {
  const name = (await browse("checkpoints", [value || defaultModel()])) || value;
  return name === defaultModel() ? "" : name;
}

function basics() {
  const otherModels = () => offered("checkpoints").filter(([name]) => name !== defaultModel());
  const models = () => [["", withFamily(defaultModel() ?? "")], ...otherModels().map(([name]) => [name, withFamily(name)])];
  return {
    prompt: prose("Prompt", "Describe the picture", "prompt"),
    negative: prose("Negative prompt", "Negative: what to keep out", "negative"),
    size: size(),
    steps: steps("Steps", usual("steps", "auto")),
    guidance: slider("Guidance", {
      range: [1, 15],
      limits: [0, 100],
      step: 0.5,
      usual: usual("guidance", 7.5),
      blank: usual("guidance", "auto"),
    }),
    count: slider("Images", { range: [1, 16], limits: [1, 256], step: 1, usual: 1 }),
    seed: seed("Seed"),
    sampler: named("Sampler", "samplers", "The model's own"),
    model: choice("Model", models, browseModels),
  };
}

function startImage() {
  const image = picture("Start image");
  const withMask = (control) => onlyIf((values) => values.image && values.mask, control);
  return {
    image,
    mask: onlyIf((values) => values.image, mask("Mask", image)),
    outpaint: onlyIf((values) => values.image && !values.mask, word("Extend by", "128, or left,top,right,bottom")),
    strength: onlyIf((values) => values.image, fraction("Change", (values) => (values.mask || values.outpaint ? 1 : 0.75))),
    "mask-blur": withMask(pixels("Soft edge", 256, 4)),
    "mask-area": withMask(fixed("Draw", [["", "The whole picture"], ["masked", "The masked part, enlarged"]])),
    "mask-padding": onlyIf((values) => values.mask && values["mask-area"], pixels("Margin", 4096, 32)),
    "mask-fill": withMask(fixed("Under it", [["", "The picture"], ["surroundings", "The colours around it"]])),
  };
}

const lora = () => ({ scale: weight("Weight", 1), "text-scale": weight("On text", 1, "same"), words: triggerWords() });
const loras = () => listOf("LoRA", fittingLoras, 32, lora, (used) => browse("loras", used));

const edgeSize = () => slider("Edges at", { range: [64, 2048], limits: [64, 4096], step: 64, usual: 512, blank: "full" });

const controlNet = () => ({
  image: picture("Guide", "Or leave it to follow the start image"),
  preprocess: fixed("Prepare", [["", "Use it as it is"], ["canny:100,200", "Find its edges (Canny)"]]),
  resolution: onlyIf((values) => values.preprocess, edgeSize()),
  type: fixed("Union type", [["", "None"], ...UNION_TYPES.map((type) => [type, type])]),
  scale: weight("Weight", 1),
  start: fraction("From", 0),
  end: fraction("Until", 1),
});

const imagePrompt = () => ({ image: picture("Reference"), scale: weight("Weight", 1) });

const references = () => list({ noun: "picture", most: 8, makeEntry: () => group({ image: picture("Picture") }) });

function face() {
  const withFace = (control) => onlyIf((values) => values.face, control);
  return {
    face: onlyIf((values) => values.face || offered("instantid").length > 0, picture("Face photo")),
    pose: withFace(picture("Pose photo", "Optional: where the face goes")),
    instantid: withFace(named("InstantID", "instantid")),
    "face-scale": withFace(weight("Likeness", 0.8)),
    "pose-scale": withFace(weight("Pose", 0.8)),
  };
}

function secondPass() {
  const withPass = (control) => onlyIf((values) => values["hires-scale"] || values["hires-size"], control);
  return {
    "hires-scale": onlyIf((values) => !values["hires-size"], above(1, upscaleFactor(1, "off"))),
    "hires-size": word("Or to", "1536x1536"),
    "hires-upscaler": withPass(upscaler("Upscaler", "Latent")),
    "hires-steps": withPass(steps("Its steps", "same")),
    "hires-strength": withPass(fraction("Redraw", 0.7)),
  };
}

function detailer() {
  const whenOn = (control) => onlyIf((values) => values.detailer, control);
  return {
    detailer: flag("Find faces"),
    "detailer-strength": whenOn(fraction("Change", 0.4)),
    "detailer-confidence": whenOn(fraction("Certainty", 0.7)),
    "detailer-steps": whenOn(steps("Their steps", "same")),
    "detailer-faces": whenOn(slider("Most faces", { range: [1, 32], step: 1, usual: 8 })),
    "detailer-dilation": whenOn(pixels("Grow by", 256, 4, -256)),
    "detailer-blur": whenOn(pixels("Their edge", 256, 4)),
    "detailer-padding": whenOn(pixels("Their margin", 4096, 32)),
    "detailer-prompt": whenOn(word("Their prompt", "the picture's own")),
    "detailer-negative": whenOn(word("Their negative", "the picture's own")),
  };
}

function upscaling() {
  const whenOn = (control) => onlyIf((values) => values.upscale, control);
  const inTiles = (label, range, usual) =>
    onlyIf((values) => values.upscale && values.redraw, slider(label, { range, step: 8, usual, blank: "auto" }));
  return {
    upscale: above(1, upscaleFactor(1, "off")),
    upscaler: whenOn(upscaler("Upscaler", "Lanczos")),
    redraw: whenOn(above(0, fraction("Redraw", 0, "off"))),
    "tile-size": inTiles("Tiles", [64, 2048], 1024),
    "tile-overlap": inTiles("Overlap", [0, 512], 128),
  };
}

const variations = () => ({
  "variation-strength": above(0, fraction("Amount", 0, "off")),
  "variation-seed": onlyIf((values) => values["variation-strength"], seed("Towards", "the next seed")),
});

const gridAxes = () => list({ noun: "axis", most: 3, makeEntry: () => group({ axis: word("Values", "steps=20,30") }) });

const advanced = () => ({
  schedule: choice("Schedule", () => [
    ["", "The model's own"],
    ...offered("schedules").filter(([name]) => isSdxl() || !SDXL_SCHEDULES.includes(name)),
  ]),
  "model-type": forTransformers(fixed("Model type", [["", "The model's own"], ["base", "Base"], ["distilled", "Distilled"]])),
  vae: named("VAE", "vaes", "The model's own"),
  "text-encoder": forTransformers(adapters("text encoder", "text_encoders", 2, () => ({}))),
  refiner: forSdxl(choice("Refiner", () => [
    ["", "None"],
    ...offered("checkpoints").filter(([name]) => familiesOf("checkpoints", name).includes("SDXL")),
  ])),
  "refiner-start": forSdxl(onlyIf((values) => values.refiner, fraction("Takes over", 0.8))),
  "clip-skip": forSdxl(slider("CLIP skip", { range: [1, 12], step: 1, usual: 2, blank: "auto" })),
  "guidance-rescale": fraction("Rescale", 0, "auto"),
  rng: fixed("Noise", [["", "The server's own"], ["cpu", "As diffusers"], ["cuda", "As A1111"]]),
  conventions: fixed("Steps as in", [["", "The server's own"], ["diffusers", "diffusers"], ["a1111", "A1111"]]),
  prediction: forSdxl(
    fixed("Prediction", [["", "The model's own"], ["epsilon", "Epsilon"], ["v", "V"], ["v-zsnr", "V, zero SNR"]])),
  format: fixed("Format", [["", "PNG"], ["jpeg", "JPEG"], ["webp", "WebP"]]),
  literal: forSdxl(flag("No syntax")),
  embedding: forSdxl(adapters("embedding", "embeddings", 32, () => ({ word: word("Word", "its own name") }))),
});

/**
 * A section without a title is always open. One that `needs` a kind of model has a function that lists them, and the
 * folder for them. One that is `quiet` only refines the others, so it does not open by itself. One with `when` counts,
 * and is seen, only while that holds.
 */
export const makeSections = () => [
  { controls: basics() },
  { title: "Pictures to edit", when: takesReferences, controls: { reference: references() } },
  { title: "Start image and mask", controls: startImage() },
  { title: "LoRAs", needs: [fittingLoras, "loras"], controls: { lora: loras() } },
  {
    title: "ControlNet",
    when: isSdxl,
    needs: [() => offered("controlnets"), "controlnet"],
    controls: { controlnet: adapters("ControlNet", "controlnets", 4, controlNet) },
  },
  {
    title: "Reference pictures",
    when: isSdxl,
    needs: [() => offered("ip_adapters"), "ipadapter"],
    controls: { "ip-adapter": adapters("IP-Adapter", "ip_adapters", 4, imagePrompt) },
  },
  { title: "Face", when: isSdxl, needs: [() => offered("instantid"), "instantid"], controls: face() },
  { title: "Enlarge in a second pass", controls: secondPass() },
  { title: "Mend faces", controls: detailer() },
  { title: "Upscale the result", controls: upscaling() },
  { title: "Variations", controls: variations() },
  { title: "Compare in a grid", controls: { grid: gridAxes() } },
  { title: "Advanced", quiet: true, controls: advanced() },
];
