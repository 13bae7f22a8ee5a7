// Pictures from the user's files, as the data URLs that a request carries.

import { el } from "./dom.js";
import { toast } from "./toast.js";

const SENT_AS_THEY_ARE = ["image/png", "image/jpeg", "image/webp"];
/** As base64, it must leave room for a mask and more in a body of 64 MiB. */
const MOST_BYTES = 32 * 1024 * 1024;
const MOST_PIXELS = 8192 * 8192;

export const isPicture = (value) => typeof value === "string" && value.startsWith("data:image/");

/** Resolves to the file chosen, or to nothing. */
export function chooseFile() {
  return new Promise((resolve) => {
    const done = () => resolve(input.files[0]);
    const input = el("input", { type: "file", accept: "image/*", onchange: done, oncancel: done });
    input.click();
  });
}

/** A format that only the browser reads is sent as a PNG, and a photo past the server's limits as a JPEG within them. */
export async function readPicture(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name ?? "That"} is not a picture that this browser can read.`);
  });
  try {
    const scale = Math.min(1, Math.sqrt(MOST_PIXELS / (bitmap.width * bitmap.height)));
    if (scale === 1 && file.size <= MOST_BYTES && SENT_AS_THEY_ARE.includes(file.type)) return await dataUrlOf(file);
    const canvas = el("canvas", { width: Math.floor(bitmap.width * scale), height: Math.floor(bitmap.height * scale) });
    const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
    context.fillRect(0, 0, canvas.width, canvas.height);
    context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
    const lossless = await new Promise((resolve) => canvas.toBlob(resolve));
    if (scale === 1 && lossless.size <= MOST_BYTES) return await dataUrlOf(lossless);
    toast(`That picture is too large to send as it is, so it goes as a JPEG of ${canvas.width} × ${canvas.height}.`);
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
