// What the buttons under the stage do with the current tile.

import { fetchFile } from "./client.js";
import { startFrom } from "./composer.js";
import { answerOf, byId, el } from "./dom.js";
import { mend, upscale, vary } from "./finishing.js";
import { plural } from "./format.js";
import { cancelJob, deleteImage, deleteJob } from "./jobs.js";
import { reuse } from "./reuse.js";
import { currentTile } from "./tiles.js";
import { reporting } from "./toast.js";

const EXTENSIONS = { "image/jpeg": "jpg", "image/webp": "webp" };
const SAVING_MS = 60_000;

export function saveFile(file, name) {
  const href = URL.createObjectURL(file);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVING_MS);
}

async function download({ job, image }) {
  const file = await fetchFile(image.url);
  const words = (job.request.prompt ?? "").toLowerCase().match(/[\p{L}\p{N}]{1,20}/gu)?.slice(0, 8) ?? ["tandem"];
  saveFile(file, `${words.join("-")}-${image.seed}.${EXTENSIONS[file.type] ?? "png"}`);
}

function agrees(question) {
  byId("confirm-title").textContent = question;
  return answerOf(byId("confirm"));
}

export async function deletePictures(tiles) {
  if (!(await agrees(tiles.length > 1 ? `Delete these ${tiles.length} pictures?` : "Delete this picture?"))) return;
  for (const { job, index } of tiles) await deleteImage(job, index);
}

async function remove(tile) {
  if (tile.image) return deletePictures([tile]);
  const count = tile.job.images.length;
  if (count === 0 || (await agrees(`Delete this job and its ${plural(count, "picture")}?`))) await deleteJob(tile.job);
}

const ACTIONS = {
  reuse: ({ job, image }) => reuse(image?.request ?? job.request),
  cancel: ({ job }) => cancelJob(job),
  "start-from": async ({ image }) => startFrom(await fetchFile(image.url)),
  vary,
  mend,
  upscale,
  sheet: async ({ job }) => saveFile(await fetchFile(job.sheet), "grid.jpg"),
  download,
  delete: remove,
};

export function startActions() {
  for (const [id, action] of Object.entries(ACTIONS)) {
    byId(id).addEventListener("click", reporting(() => action(currentTile())));
  }
}
