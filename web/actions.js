// What the buttons under the stage do with the current tile.

import { fetchFile } from "./client.js";
import { startFrom } from "./composer.js";
import { answerOf, byId, el } from "./dom.js";
import { cancelJob, deleteJob } from "./jobs.js";
import { reuse } from "./reuse.js";
import { currentTile } from "./tiles.js";
import { reporting } from "./toast.js";

const EXTENSIONS = { "image/jpeg": "jpg", "image/webp": "webp" };
const SAVING_MS = 60_000;

async function download({ job, image }) {
  const file = await fetchFile(image.url);
  const words = (job.request.prompt ?? "").toLowerCase().match(/[\p{L}\p{N}]{1,20}/gu)?.slice(0, 8) ?? ["tandem"];
  const href = URL.createObjectURL(file);
  el("a", { href, download: `${words.join("-")}-${image.seed}.${EXTENSIONS[file.type] ?? "png"}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVING_MS);
}

async function remove({ job }) {
  const count = job.images.length;
  byId("confirm-title").textContent = count > 1 ? `Delete all ${count} pictures of this job?` : "Delete this picture?";
  if (count === 0 || (await answerOf(byId("confirm")))) await deleteJob(job);
}

const ACTIONS = {
  reuse: ({ job, image }) => reuse(image?.request ?? job.request),
  cancel: ({ job }) => cancelJob(job),
  "start-from": async ({ image }) => startFrom(await fetchFile(image.url)),
  download,
  delete: remove,
};

export function startActions() {
  for (const [id, action] of Object.entries(ACTIONS)) {
    byId(id).addEventListener("click", reporting(() => action(currentTile())));
  }
}
