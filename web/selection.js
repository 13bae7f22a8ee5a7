// The pictures that are ticked in the grid, to be downloaded or deleted together. It draws nothing.

import { signal } from "./signal.js";
import { allTiles, tilesChanged } from "./tiles.js";

/** Undefined unless the user is selecting. */
let keys;
let anchor;

export const selectionChanged = signal();
export const isSelecting = () => keys !== undefined;
export const isSelected = (tile) => keys?.has(tile.key) ?? false;
export const selectedTiles = () => allTiles().filter(isSelected);

export function setSelecting(on) {
  keys = on ? new Set() : undefined;
  anchor = undefined;
  selectionChanged.raise();
}

export function select(tiles) {
  keys ??= new Set();
  for (const tile of tiles) if (tile.image) keys.add(tile.key);
  selectionChanged.raise();
}

/** With `extend`, it selects all from the tile that was last toggled to this one. */
export function toggleSelected(tile, extend) {
  const ends = [anchor, tile.key].map((key) => allTiles().findIndex((each) => each.key === key));
  anchor = tile.key;
  if (extend && !ends.includes(-1)) select(allTiles().slice(Math.min(...ends), Math.max(...ends) + 1));
  else if (keys?.delete(tile.key)) selectionChanged.raise();
  else select([tile]);
}

// What a search has hidden must not come back selected.
tilesChanged.listen(() => {
  if (!keys) return;
  keys = new Set(selectedTiles().map((tile) => tile.key));
  selectionChanged.raise();
});
