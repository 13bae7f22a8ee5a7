// Light or dark. It follows the system, unless the user has chosen the other one.

import { byId } from "./dom.js";
import { recall, remember } from "./storage.js";

const root = document.documentElement;
root.dataset.theme = recall("theme") ?? "";

byId("theme").addEventListener("click", () => {
  const opposite = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  root.dataset.theme = root.dataset.theme === opposite ? "" : opposite;
  remember("theme", root.dataset.theme);
});
