// Controls whose value is a picture: a slot that takes a file, and a mask that is painted over another's picture.

import { announce } from "./controls.js";
import { el, icon, iconButton } from "./dom.js";
import { chooseFile, readPicture } from "./files.js";
import { editMask } from "./mask_editor.js";
import { reporting } from "./toast.js";

/** `obtain(value)` resolves to the value after a click. */
function slot(label, hint, symbol, obtain) {
  let value;
  const thumbnail = el("img", { alt: "", draggable: "false" });
  const note = el("small");
  const onclick = reporting(async () => change(await obtain(value)));
  const opener = el("button", { type: "button", "aria-label": label, onclick },
    el("span", { class: "thumbnail" }, icon(symbol), thumbnail), el("span", {}, label, note));
  const remove = iconButton("close", `Remove the ${label.toLowerCase()}`, () => {
    change(undefined);
    opener.focus();
  });
  const element = el("div", { class: "slot" }, opener, remove);

  function set(picture) {
    value = picture;
    element.classList.toggle("filled", Boolean(value));
    remove.hidden = thumbnail.hidden = !value;
    note.textContent = value ? "" : hint;
    if (value) thumbnail.src = value;
  }

  function change(picture) {
    if (picture === value) return;
    set(picture);
    announce(element);
  }

  thumbnail.addEventListener("load", () => {
    if (value) note.textContent = `${thumbnail.naturalWidth} × ${thumbnail.naturalHeight}`;
  });
  set(undefined);
  return { element, get: () => value, set: (picture) => picture !== value && set(picture), change };
}

export function picture(label, hint = "Choose, drop or paste a picture") {
  const control = slot(label, hint, "image", async (value) => {
    const file = await chooseFile();
    return file ? readPicture(file) : value;
  });
  const take = reporting(async (file) => control.change(await readPicture(file)));
  control.element.dataset.takesFiles = "";
  control.element.addEventListener("file", (event) => take(event.detail));
  return control;
}

/** A new picture in `source` drops the mask that was painted for the old one. */
export function mask(label, source) {
  const control = slot(label, "Paint the part to change", "brush", (value) => editMask(source.get(), value));
  source.element.addEventListener("input", () => control.set(undefined));
  return control;
}
