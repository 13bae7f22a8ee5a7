// Calls to the server, with the key and the client's name. A failure is an ApiError with a message for people.

import { apiKey, replaceKey } from "./sign_in.js";
import { recall, remember } from "./storage.js";

export class ApiError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** crypto.randomUUID is missing from pages served by plain HTTP across a network. */
export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");

const clientId = recall("client") ?? randomId();
remember("client", clientId);

/** A seed may have 63 bits, which a number would round. Such a one is kept as its digits. */
export const parseJson = (text) =>
  JSON.parse(text, (name, value, context) =>
    name.endsWith("seed") && typeof value === "number" && !Number.isSafeInteger(value) ? (context?.source ?? value) : value);

export async function send(url, options = {}) {
  for (;;) {
    const key = apiKey();
    const headers = { "X-Client-Id": clientId, ...(key && { Authorization: `Bearer ${key}` }), ...options.headers };
    const response = await fetch(url, { ...options, headers }).catch(() => {
      throw new ApiError("unreachable", "The server cannot be reached.");
    });
    if (response.ok) return response;
    if (response.status !== 401) {
      const { error } = await response.json().catch(() => ({}));
      throw new ApiError(error?.code, error?.message ?? `The server answered with status ${response.status}.`);
    }
    await replaceKey(key);
  }
}

/** `body` is a file, or a value to send as JSON. */
export async function call(method, path, body, headers = {}) {
  const options = { method, headers, body };
  if (body !== undefined && !(body instanceof Blob)) {
    options.body = JSON.stringify(body);
    options.headers = { "Content-Type": "application/json", ...headers };
  }
  const text = await (await send(`/api/v1/${path}`, options)).text();
  return text ? parseJson(text) : null;
}

export const fetchFile = async (url) => (await send(url)).blob();

/** An address that an <img> can show, since it cannot send a key itself. Give it to `releaseAddress` afterwards. */
export const addressOf = async (url) => (apiKey() ? URL.createObjectURL(await fetchFile(url)) : url);

export function releaseAddress(address) {
  if (address.startsWith("blob:")) URL.revokeObjectURL(address);
}
