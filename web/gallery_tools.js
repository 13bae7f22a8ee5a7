// The bar over the grid: the search, and what is done with the pictures that are selected.

import { deletePictures, saveFile } from "./actions.js";
import { send } from "./client.js";
import { byId } from "./dom.js";
import { showGrid } from "./gallery.js";
import { jobSubmitted, searchFor, searchText } from "./jobs.js";
import { isSelecting, select, selectedTiles, selectionChanged, setSelecting } from "./selection.js";
import { allTiles, chooseTile, tilesChanged } from "./tiles.js";
import { reporting } from "./toast.js";

const TYPING_MS = 50;

const search = byId("search");
let typing;
let isBusy = false;

async function downloadZip(tiles) {
  const body = JSON.stringify({ images: tiles.map(({ job, index }) => ({ job: job.id, index })) });
  const reply = await send("/api/v1/zip", { method: "POST", headers: { "Content-Type": "application/json" }, body });
  saveFile(await reply.blob(), `tandem-${tiles.length}.zip`);
}

function showSelection() {
  const count = selectedTiles().length;
  byId("select").ariaPressed = String(isSelecting());
  byId("select").textContent = isSelecting() ? "Done" : "Select";
  byId("selection").hidden = !isSelecting();
  byId("selection-count").textContent = `${count} selected`;
  for (const id of ["download-selected", "delete-selected"]) byId(id).disabled = isBusy || count === 0;
}

const withSelection = (action) => reporting(async () => {
  isBusy = true;
  showSelection();
  try {
    await action(selectedTiles());
  } finally {
    isBusy = false;
    showSelection();
  }
});

export function goToSearch() {
  showGrid(true);
  search.select();
  search.focus();
}

function showNewJob() {
  clearTimeout(typing);
  search.value = "";
  searchFor("");
  chooseTile(null);
  showGrid(false);
}

export function startGalleryTools() {
  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(reporting(() => searchFor(search.value.trim())), TYPING_MS);
  });
  byId("select").addEventListener("click", () => {
    showGrid(true);
    setSelecting(!isSelecting());
  });
  byId("select-all").addEventListener("click", () => select(allTiles()));
  byId("download-selected").addEventListener("click", withSelection(downloadZip));
  byId("delete-selected").addEventListener("click", withSelection(deletePictures));
  jobSubmitted.listen(showNewJob);
  selectionChanged.listen(showSelection);
  tilesChanged.listen(() => {
    byId("pictures").classList.toggle("searching", Boolean(searchText()));
    byId("no-match").hidden = !searchText() || allTiles().length > 0;
  });
}
