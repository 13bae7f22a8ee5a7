// Pictures from the user's files, as the data URLs that a request carries.

import { el } from "./dom.js";

const SENT_AS_THEY_ARE = ["image/png", "image/jpeg", "image/webp"];
const MOST_BYTES = 8 * 1024 * 1024;
const LONGEST_SIDE = 4096;

export const isPicture = (value) => typeof value === "string" && value.startsWith("data:image/");

/** Resolves to the file chosen, or to nothing. */
export function chooseFile() {
  return new Promise((resolve) => {
    const done = () => resolve(input.files[0]);
    const input = el("input", { type: "file", accept: "image/*", onchange: done, oncancel: done });
    input.click();
  });
}

/** A camera's huge photo, or a format that only the browser reads, is sent as a JPEG. */
export async function readPicture(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name ?? "That"} is not a picture that this browser can read.`);
  });
  try {
    const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
    if (scale === 1 && file.size <= MOST_BYTES && SENT_AS_THEY_ARE.includes(file.type)) return await dataUrlOf(file);
    const canvas = el("canvas", { width: Math.ceil(bitmap.width * scale), height: Math.ceil(bitmap.height * scale) });
    const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
    context.fillRect(0, 0, canvas.width, canvas.height);
    context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
    return canvas.toDataURL("image/jpeg", 0.95);
  } finally {
    bitmap.close();
  }
}

function dataUrlOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}
