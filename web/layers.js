// Reads a plan's device map as a model's blocks and layers. It draws nothing.

const range = (count) => Array.from({ length: count }, (_, i) => i);

function unetBlock(path, resnets, attentions) {
  const kinds = (i) => (i < attentions ? ["resnets", "attentions"] : ["resnets"]);
  return range(resnets).flatMap((i) => kinds(i).map((kind) => `${path}.${kind}.${i}`));
}

/** In running order. */
const SDXL_BLOCKS = [
  ["Text", ["text_encoder", "text_encoder_2"]],
  ["Down 0", ["unet.conv_in", ...unetBlock("unet.down_blocks.0", 2, 0)]],
  ["Down 1", unetBlock("unet.down_blocks.1", 2, 2)],
  ["Down 2", unetBlock("unet.down_blocks.2", 2, 2)],
  ["Middle", unetBlock("unet.mid_block", 2, 1)],
  ["Up 0", unetBlock("unet.up_blocks.0", 3, 3)],
  ["Up 1", unetBlock("unet.up_blocks.1", 3, 3)],
  ["Up 2", [...unetBlock("unet.up_blocks.2", 3, 0), "unet.conv_out"]],
  ["Decoder", ["vae.decoder"]],
];

const FLUX_STACKS = [
  ["Input", ["x_embedder"]],
  ["Double blocks", ["transformer_blocks"]],
  ["Single blocks", ["single_transformer_blocks"]],
];
const Z_IMAGE_STACKS = [
  ["Refiners", ["context_refiner", "noise_refiner"]],
  ["Layers", ["layers"]],
  ["Output", ["all_final_layer"]],
];

/** A transformer's blocks are as many as the map tells apart. */
function transformerBlocks(map, family) {
  const blocksIn = (stack) => {
    const path = `transformer.${stack}`;
    const inside = Object.keys(map).filter((key) => key.startsWith(`${path}.`));
    const blocks = new Set(inside.map((key) => key.split(".").slice(0, 3).join(".")));
    return blocks.size > 0 ? [...blocks].sort(new Intl.Collator("en", { numeric: true }).compare) : [path];
  };
  return [
    ["Text", family === "FLUX.1" ? ["text_encoder", "text_encoder_2"] : ["text_encoder"]],
    ...(family === "Z-Image" ? Z_IMAGE_STACKS : FLUX_STACKS).map(([name, stacks]) => [name, stacks.flatMap(blocksIn)]),
    ["Decoder", ["vae.decoder"]],
  ];
}

/** The longest key that is a dotted prefix of the path wins. */
function targetOf(map, path) {
  const parts = path.split(".");
  for (let length = parts.length; length >= 0; --length) {
    const target = map[parts.slice(0, length).join(".")];
    if (target !== undefined) return target;
  }
  return undefined;
}

/** The parts of a layer in running order, as finely as the map tells them apart. */
function partsOf(map, path) {
  const inside = Object.keys(map).filter((key) => key.startsWith(`${path}.`));
  if (!path.includes(".attentions.")) return [path, ...inside];
  const named = inside.map((key) => Number(key.match(/transformer_blocks\.(\d+)/)?.[1] ?? 0));
  const blocks = range(Math.max(0, ...named) + 1).map((i) => `transformer_blocks.${i}`);
  return ["proj_in", ...blocks, "proj_out"].map((part) => `${path}.${part}`);
}

/**
 * [{name, layers: [{path, targets}]}], where `targets` are the places that a layer passes through. As on the server,
 * a part that no key covers goes beside the one before it.
 */
export function blocksOf(map, firstDevice, family) {
  let previous = firstDevice;
  const layer = (path) => {
    const targets = partsOf(map, path).map((part) => (previous = targetOf(map, part) ?? previous));
    return { path, targets: targets.filter((target, i) => target !== targets[i - 1]) };
  };
  const blocks = family === "SDXL" ? SDXL_BLOCKS : transformerBlocks(map, family);
  return blocks.map(([name, paths]) => ({ name, layers: paths.map(layer) }));
}
