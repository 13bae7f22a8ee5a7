// The current tile, large, with its caption.

import { addressOf, releaseAddress } from "./client.js";
import { byId, withVariables } from "./dom.js";
import { asSentence, devicesNamed, formatSeconds, formatSize, plural, promptOf } from "./format.js";
import { isActive, searchText } from "./jobs.js";
import { samplerLabel } from "./models.js";
import { currentTile, tilesChanged } from "./tiles.js";
import { reporting } from "./toast.js";

const picture = byId("picture");
const frame = byId("frame");
let wantedSource;

/** Changes the picture only once the next is decoded, so that a preview turns into its image without a blink. */
async function showPicture(source, isPreview) {
  if (source === wantedSource) return;
  wantedSource = source;
  if (!source) {
    frame.hidden = true;
    return;
  }
  const next = new Image();
  next.src = isPreview ? source : await addressOf(source);
  const decoded = await next.decode().then(() => true, () => false);
  if (source !== wantedSource) return releaseAddress(next.src);
  frame.hidden = !decoded;
  if (!decoded) throw new Error("This picture could not be loaded.");
  releaseAddress(picture.src);
  picture.src = next.src;
  frame.classList.toggle("preview", isPreview);
  withVariables(frame, { ratio: next.naturalWidth / next.naturalHeight, width: `${next.naturalWidth}px` });
}

/** The heading and text that stand where there is no picture. */
function placardOf(tile) {
  if (!tile && searchText()) return ["No picture matches", ""];
  if (!tile) return ["Nothing here yet", "Describe a picture and press Generate, or drop a PNG to take its settings."];
  if (tile.error) return ["This job failed", tile.error];
  if (tile.progress) return ["Drawing", ""];
  return tile.job.status === "running" ? ["Getting ready", ""] : ["Waiting its turn", ""];
}

/** The values that a grid has in this cell, but for those that every caption shows. The first axis changes fastest. */
function cellOf(job, index) {
  return (job.request.grid ?? []).map(({ axis }) => {
    const [, name, text] = axis.match(/^\s*(.*?)\s*=(.*)$/s);
    const values = text.split(/,(?=(?:[^"]*"[^"]*")*[^"]*$)/);
    const value = values[index % values.length].replaceAll('"', "").trim();
    index = Math.floor(index / values.length);
    return !/^(size|steps|guidance|sampler|seed|upscaler|replace)$/i.test(name) && `${name} ${value}`;
  });
}

function factsOf({ job, index, image, progress, waiting }) {
  if (image) {
    const { steps, guidance, sampler } = image.request;
    const owner = image.worker ? ` of ${image.worker}` : "";
    const made = image.devices.length > 0 && `${formatSeconds(image.seconds)} on ${devicesNamed(image.devices)}${owner}`;
    const settings = [plural(steps, "step"), `guidance ${guidance}`, samplerLabel(sampler), `seed ${image.seed}`];
    const isOnlyEnlarged = !image.model;
    const varied = image.request["variation-strength"] > 0 && `variation ${image.request["variation-seed"]}`;
    return [...cellOf(job, index), formatSize(image.size), ...(isOnlyEnlarged ? [] : settings), varied, image.request.upscaler, made];
  }
  if (!progress) return [waiting && `${plural(waiting, "image")} to go`];
  return [job.count > 1 && `Image ${index + 1} of ${job.count}`, `Step ${progress.done} of ${progress.steps}`];
}

/** Leaves equal text alone, so that a selection in it survives. */
function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function show() {
  const tile = currentTile();
  const source = tile?.image?.url ?? tile?.progress?.preview;
  reporting(showPicture)(source, !tile?.image);

  const placard = byId("placard");
  placard.hidden = Boolean(source);
  placard.classList.toggle("failed", Boolean(tile?.error));
  if (!source) placardOf(tile).forEach((text, i) => write(placard.children[i], text));

  byId("caption").hidden = !tile;
  if (!tile) return;
  picture.alt = byId("caption-prompt").title = promptOf(tile.image?.request ?? tile.job.request);
  write(byId("caption-prompt"), picture.alt);
  byId("caption-facts").title = factsOf(tile).filter(Boolean).join(" · ");
  write(byId("caption-facts"), byId("caption-facts").title);
  byId("caption-warnings").hidden = tile.job.warnings.length === 0;
  write(byId("caption-warnings"), tile.job.warnings.map(asSentence).join(" "));
  byId("frame-progress").hidden = !tile.progress;
  if (tile.progress) withVariables(byId("frame-progress"), { part: tile.progress.done / tile.progress.steps });
  for (const id of ["vary", "mend", "upscale", "start-from", "zoom", "download"]) byId(id).hidden = !tile.image;
  byId("sheet").hidden = !tile.image || !tile.job.sheet;
  byId("cancel").hidden = !tile.progress && !tile.waiting;
  byId("delete").hidden = isActive(tile.job);
}

function toggleZoom() {
  const easel = byId("easel");
  byId("zoom").ariaPressed = String(easel.classList.toggle("zoomed"));
  easel.scrollTo((easel.scrollWidth - easel.clientWidth) / 2, (easel.scrollHeight - easel.clientHeight) / 2);
}

export function startStage() {
  byId("zoom").addEventListener("click", toggleZoom);
  picture.addEventListener("dblclick", toggleZoom);
  tilesChanged.listen(show);
}
