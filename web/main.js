// Starts each part of the page, and joins them to the server's events.

import { startActions } from "./actions.js";
import { startComposer } from "./composer.js";
import { pollDevices, reloadDevices, showDevices, showOffline } from "./devices.js";
import { startDrops } from "./drops.js";
import { followEvents } from "./events.js";
import { startGallery } from "./gallery.js";
import { startGalleryTools } from "./gallery_tools.js";
import { noteDeleted, noteJob, noteProgress, reloadJobs } from "./jobs.js";
import { reloadModels } from "./models.js";
import { reloadPlacement, startPlacement } from "./placement.js";
import { startQueue } from "./queue.js";
import { startShortcuts } from "./shortcuts.js";
import { startSidebar } from "./sidebar.js";
import { startStage } from "./stage.js";
import { startSubmit } from "./submit.js";

startSidebar();
startComposer();
startSubmit();
startPlacement();
startStage();
startActions();
startGallery();
startGalleryTools();
startQueue();
startDrops();
startShortcuts();

async function resync() {
  // The plan may have to wait for the engine, and events must not wait with it.
  reloadPlacement().catch(console.warn);
  await Promise.all([reloadModels(), reloadJobs()]);
  await reloadDevices();
}

// Someone who has just copied a model into its folder comes back to this window.
window.addEventListener("focus", () => reloadModels().catch(console.warn));
followEvents({
  resync,
  job: noteJob,
  progress: noteProgress,
  deleted: noteDeleted,
  devices: showDevices,
  lost: showOffline,
});
pollDevices();
