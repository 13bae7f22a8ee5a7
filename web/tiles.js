// The jobs as a row of tiles, newest first, and which of them is on the stage.
//
// A tile is {key, job, index} with one of `image`, `progress`, `waiting` (how many have not begun) and `error`.
// An image keeps its key from waiting to finished.

import { isActive, jobsChanged, lastEnding, progressOf, searchText, shownJobs } from "./jobs.js";
import { signal } from "./signal.js";

/** How long a finished picture stays before the stage follows the next one's preview. */
const LINGER_MS = 2500;

let tiles = [];
let chosenKey = null;
let lingering;

export const tilesChanged = signal();
export const allTiles = () => tiles;

const keyOf = (id, index) => `${id}/${index}`;
const find = (key) => tiles.find((tile) => tile.key === key);

function tilesOf(job) {
  const tile = (index, content) => ({ key: keyOf(job.id, index), job, index, ...content });
  const made = [
    ...job.images.map((image) => tile(image.index, { image })),
    ...progressOf(job).map((progress) => tile(progress.index, { progress })),
  ];
  if (isActive(job) && made.length < job.count) {
    const begun = new Set(made.map(({ index }) => index));
    let next = 0;
    while (begun.has(next)) ++next;
    made.push(tile(next, { waiting: job.count - made.length }));
  }
  made.sort((a, b) => b.index - a.index);
  if (job.status === "failed") made.unshift(tile(null, { error: job.error?.message ?? "No reason was given." }));
  return made;
}

/** The one that the user chose, or else whichever shows the latest work. */
export function currentTile() {
  const ending = lastEnding();
  const ended = ending && find(keyOf(ending.id, ending.index));
  const lingers = ended && Date.now() - ending.time < LINGER_MS;
  const underWay = () => tiles.findLast((tile) => tile.progress) ?? tiles.findLast((tile) => tile.waiting);
  return find(chosenKey) ?? (lingers ? ended : (underWay() ?? ended ?? tiles[0]));
}

/** With no tile, the stage follows the work again. */
export function chooseTile(tile) {
  chosenKey = tile?.key;
  tilesChanged.raise();
}

export function chooseNeighbour(offset) {
  const neighbour = tiles[tiles.indexOf(currentTile()) + offset];
  if (neighbour) chooseTile(neighbour);
}

jobsChanged.listen(() => {
  const place = tiles.findIndex((tile) => tile.key === chosenKey);
  tiles = shownJobs().flatMap(tilesOf).filter((tile) => tile.image || !searchText());
  if (place >= 0 && !find(chosenKey)) chosenKey = (tiles[place] ?? tiles.at(-1))?.key;
  tilesChanged.raise();
  clearTimeout(lingering);
  lingering = setTimeout(tilesChanged.raise, (lastEnding()?.time ?? 0) + LINGER_MS - Date.now());
});
