// Shows and hides the sidebar: a column on a wide screen, and otherwise a drawer over the page.

import { byId } from "./dom.js";
import { recall, remember } from "./storage.js";

const wide = matchMedia("(min-width: 1140px)");

function show(shown) {
  byId("sidebar").hidden = !shown;
  byId("show-sidebar").ariaExpanded = String(shown);
}

export function closeDrawer() {
  if (!wide.matches) show(false);
}

export function startSidebar() {
  const settle = () => show(wide.matches && (recall("sidebar") ?? true));
  wide.addEventListener("change", settle);
  settle();
  byId("show-sidebar").addEventListener("click", () => {
    show(byId("sidebar").hidden);
    if (wide.matches) remember("sidebar", !byId("sidebar").hidden);
  });
  for (const id of ["pictures", "composer"]) byId(id).addEventListener("pointerdown", closeDrawer);
}
