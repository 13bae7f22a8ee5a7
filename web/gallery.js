// The tiles, as a strip under the stage or as a grid in its place.

import { addressOf, releaseAddress } from "./client.js";
import { byId, el, keyedList, withVariables } from "./dom.js";
import { promptOf } from "./format.js";
import { hasOlderJobs, loadOlderJobs, searchText } from "./jobs.js";
import { isSelected, isSelecting, selectionChanged, setSelecting, toggleSelected } from "./selection.js";
import { allTiles, chooseTile, currentTile, tilesChanged } from "./tiles.js";
import { reporting } from "./toast.js";

const THUMBNAIL_WIDTH = 256;

const list = byId("tiles");
const older = byId("older");
const isGrid = () => byId("pictures").classList.contains("grid");
let currentKey;

/** What to do when an element comes near the visible part of the shelf. */
const onSight = new WeakMap();
const sight = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && onSight.get(entry.target)()),
  { root: byId("shelf"), rootMargin: "400px" },
);

function tileView(tile) {
  const picture = el("img", { alt: "", draggable: "false", hidden: true, onload: () => (picture.hidden = false) });
  const note = el("span");
  const bar = el("div", { class: "bar" });
  const open = ({ ctrlKey, metaKey, shiftKey }) => {
    if (isGrid() && (isSelecting() || ctrlKey || metaKey || shiftKey)) return toggleSelected(tile, shiftKey);
    chooseTile(tile);
    showGrid(false);
  };
  const element = el("button", { class: "tile", onclick: open }, picture, note, bar);
  onSight.set(element, async () => {
    sight.unobserve(element);
    picture.src = await addressOf(`${tile.image.url}?width=${THUMBNAIL_WIDTH}`).catch(() => "");
  });

  const update = (latest) => {
    tile = latest;
    const current = tile.key === currentKey;
    element.tabIndex = current ? 0 : -1;
    element.ariaCurrent = String(current);
    element.ariaPressed = isSelecting() && tile.image ? String(isSelected(tile)) : null;
    if (element.dataset.state === "done") return;
    const state = tile.image ? "done" : tile.progress ? "drawing" : tile.waiting ? "waiting" : "failed";
    element.dataset.state = state;
    element.title = promptOf(tile.job.request);
    element.ariaLabel = `${element.title}, ${tile.image ? `seed ${tile.image.seed}` : state}`;
    note.textContent = { failed: "Failed", waiting: `${tile.waiting} waiting` }[state] ?? "";
    bar.hidden = !tile.progress;
    if (tile.progress) withVariables(bar, { part: tile.progress.done / tile.progress.steps });
    if (tile.progress?.preview && picture.src !== tile.progress.preview) picture.src = tile.progress.preview;
    if (tile.image) sight.observe(element);
  };
  const dispose = () => {
    sight.unobserve(element);
    releaseAddress(picture.src);
  };
  return { element, update, dispose };
}

const showTiles = keyedList(list, tileView);

function reveal() {
  const element = list.querySelector("[aria-current=true]");
  if (!element) return;
  if (list.contains(document.activeElement)) element.focus({ preventScroll: true });
  // scrollIntoView would also move the page, away from whatever is being typed on a phone.
  const [tile, shelf] = [element, byId("shelf")].map((each) => each.getBoundingClientRect());
  const past = (start, end) => Math.min(0, tile[start] - shelf[start] - 8) + Math.max(0, tile[end] - shelf[end] + 8);
  byId("shelf").scrollBy(past("left", "right"), past("top", "bottom"));
}

export function showGrid(shown) {
  byId("pictures").classList.toggle("grid", shown);
  byId("show-grid").ariaPressed = String(shown);
  if (!shown) setSelecting(false);
  reveal();
}

/** How many tiles lie between one and the one below it. */
export const tilesInRow = () => (isGrid() ? getComputedStyle(list).gridTemplateColumns.split(" ").length : 0);

export function startGallery() {
  const loadOlder = reporting(loadOlderJobs);
  onSight.set(older, loadOlder);
  sight.observe(older);
  older.addEventListener("click", loadOlder);
  byId("show-grid").addEventListener("click", () => showGrid(!isGrid()));
  byId("shelf").addEventListener("wheel", (event) => {
    if (!isGrid() && event.deltaX === 0) event.currentTarget.scrollBy(event.deltaY, 0);
  }, { passive: true });

  selectionChanged.listen(() => showTiles(allTiles()));
  tilesChanged.listen(() => {
    const before = currentKey;
    currentKey = currentTile()?.key;
    showTiles(allTiles());
    older.hidden = !hasOlderJobs();
    byId("gallery").hidden = allTiles().length === 0 && older.hidden && !searchText();
    if (byId("gallery").hidden) showGrid(false);
    if (currentKey !== before) reveal();
  });
}
