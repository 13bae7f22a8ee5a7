// The server's event stream, kept open for as long as the page is in view. EventSource cannot send a key.

import { parseJson, send } from "./client.js";

const FIRST_RETRY_MS = 500;
const LONGEST_RETRY_MS = 5000;

/**
 * Calls `handlers[name](data)` for each event, and waits for it before the next, so that what a `resync` fetches never
 * overwrites later news. `handlers.lost()` is called when the connection fails.
 */
export async function followEvents(handlers) {
  let connection;
  // A browser allows six connections to one server, which a few forgotten tabs would use up.
  document.addEventListener("visibilitychange", () => document.hidden && connection?.abort());
  for (let delay = FIRST_RETRY_MS; ; delay = Math.min(2 * delay, LONGEST_RETRY_MS)) {
    await inView();
    connection = new AbortController();
    try {
      for await (const { name, data } of readEvents(await send("/api/v1/events", { signal: connection.signal }))) {
        await handlers[name]?.(parseJson(data));
        delay = FIRST_RETRY_MS;
      }
    } catch (error) {
      if (!connection.signal.aborted) console.warn(error);
    }
    if (connection.signal.aborted) continue;
    connection.abort();
    handlers.lost();
    await new Promise((resolve) => setTimeout(resolve, delay));
  }
}

async function inView() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

async function* readEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const blocks = (rest + chunk.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const values = (field) =>
        block.split("\n").filter((line) => line.startsWith(field)).map((line) => line.slice(field.length).trim());
      const data = values("data:").join("\n");
      if (data) yield { name: values("event:")[0], data };
    }
  }
}
