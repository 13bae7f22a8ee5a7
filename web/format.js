// Numbers and sizes as people read them.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

const unitOf = (bytes) => Math.min(UNITS.length - 1, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
const brief = (number) => String(Number(number.toFixed(number < 100 ? 1 : 0)));

export const formatBytes = (bytes) => `${brief(bytes / 1024 ** unitOf(bytes))} ${UNITS[unitOf(bytes)]}`;

/** "5.2 of 8 GiB", or "40 MiB of 8 GiB". */
export function formatShare(part, whole) {
  const first = part === 0 || unitOf(part) === unitOf(whole) ? brief(part / 1024 ** unitOf(whole)) : formatBytes(part);
  return `${first} of ${formatBytes(whole)}`;
}

export function formatSeconds(seconds) {
  if (seconds < 1) return `${Math.max(seconds, 0.01).toFixed(2)} s`;
  return seconds < 100 ? `${brief(seconds)} s` : `${brief(seconds / 60)} min`;
}

export const formatPercent = (part) => `${Math.round(100 * part)}%`;

export const formatSize = (size) => size.replace("x", " × ");

export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export const listed = (words) => new Intl.ListFormat("en-GB").format(words.map(String));

export const devicesNamed = (ids) => `${ids.length === 1 ? "device" : "devices"} ${listed(ids)}`;

export const promptOf = (request) => request.prompt || "No prompt";

/** The server's messages begin in lower case, and have no full stop. */
export const asSentence = (message) => `${message[0].toUpperCase()}${message.slice(1)}.`;
