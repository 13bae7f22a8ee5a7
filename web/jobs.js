// The page's copy of the server's jobs and their progress, and the calls that change them. It draws nothing.

import { ApiError, call, randomId } from "./client.js";
import { signal } from "./signal.js";

const PAGE = 50;
const MOST_PAGES_REFETCHED = 20;

/** Newest first. */
let jobs = [];
let cursor = null;
let pagesLoaded = 1;
/** For each job's id, the latest progress of each image that is being drawn, by index. */
const progress = new Map();
let latestEnding = null;
/** The search that is shown, if any: {text, jobs, next}, where each job has only the images that match. */
let found = null;
let wantedText = "";

export const jobsChanged = signal();
/** By this page. */
export const jobSubmitted = signal();
export const allJobs = () => jobs;
export const findJob = (id) => jobs.find((job) => job.id === id);
export const isActive = (job) => job.status === "queued" || job.status === "running";
export const progressOf = (job) => [...(progress.get(job.id)?.values() ?? [])];
export const searchText = () => found?.text ?? "";
/** Those that the gallery shows. */
export const shownJobs = () => found?.jobs ?? jobs;
export const hasOlderJobs = () => (found ? found.next : cursor) !== null;
/** {id, index, time} of the image that was last seen to finish. The index is null for a job that failed. */
export const lastEnding = () => latestEnding;

export function fractionDone(job) {
  const underWay = progressOf(job).reduce((sum, image) => sum + image.done / image.steps, 0);
  return (job.images.length + underWay) / job.count;
}

/** Adds those that are not known. A known one may have had later news by an event. */
function include(more) {
  const known = new Set(jobs.map((job) => job.id));
  jobs = [...jobs, ...more.filter((job) => !known.has(job.id))].sort((a, b) => b.created - a.created);
  jobsChanged.raise();
}

async function fetchPages(count, query) {
  const pages = { jobs: [], next: query.before };
  for (let page = 0; page < count && pages.next !== null; ++page) {
    const parameters = new URLSearchParams({ limit: PAGE, ...query, ...(pages.next && { before: pages.next }) });
    const reply = await call("GET", `jobs?${parameters}`);
    pages.jobs.push(...reply.jobs);
    pages.next = reply.next;
  }
  return pages;
}

/** An empty `text` brings the whole history back. */
export async function searchFor(text) {
  wantedText = text;
  const answer = text ? { text, ...(await fetchPages(1, { search: text })) } : null;
  if (text !== wantedText) return;
  found = answer;
  jobsChanged.raise();
}

async function loadOlderMatches(search) {
  const before = search.next;
  const page = await fetchPages(1, { search: search.text, before });
  if (search.next !== before) return;
  Object.assign(search, { jobs: [...search.jobs, ...page.jobs], next: page.next });
  jobsChanged.raise();
}

/** A search gains no images by itself, but it loses those that are deleted. */
function updateMatches(job) {
  const at = found?.jobs.findIndex(({ id }) => id === job.id) ?? -1;
  if (at < 0) return;
  const matching = new Set(found.jobs[at].images.map((image) => image.index));
  found.jobs[at] = { ...job, images: job.images.filter((image) => matching.has(image.index)) };
  jobsChanged.raise();
}

export async function reloadJobs() {
  pagesLoaded = Math.min(pagesLoaded, MOST_PAGES_REFETCHED);
  const active = await fetchPages(MOST_PAGES_REFETCHED, { status: "queued,running" });
  const history = await fetchPages(pagesLoaded, {});
  jobs = history.jobs;
  cursor = history.next;
  progress.clear();
  include(active.jobs);
}

export async function loadOlderJobs() {
  if (found) return loadOlderMatches(found);
  const before = cursor;
  const page = await fetchPages(1, { before });
  if (cursor !== before) return;
  cursor = page.next;
  ++pagesLoaded;
  include(page.jobs);
}

export function noteJob(job) {
  updateMatches(job);
  const at = jobs.findIndex(({ id }) => id === job.id);
  // An image was deleted from a job that is older than the pages in hand.
  if (at < 0 && cursor !== null && !isActive(job) && job.created < jobs[0]?.created) return;
  const known = new Set(jobs[at]?.images.map((image) => image.index));
  const fresh = job.images.findLast((image) => !known.has(image.index));
  const hasJustFailed = job.status === "failed" && jobs[at]?.status !== "failed";
  if (fresh || hasJustFailed) latestEnding = { id: job.id, index: fresh?.index ?? null, time: Date.now() };
  if (job.status !== "running") progress.delete(job.id);
  for (const image of job.images) progress.get(job.id)?.delete(image.index);
  if (at >= 0) jobs[at] = job;
  else jobs = [job, ...jobs].sort((a, b) => b.created - a.created);
  jobsChanged.raise();
}

export function noteProgress(news) {
  const job = findJob(news.id);
  if (!job || !isActive(job) || job.images.some((image) => image.index === news.index)) return;
  if (!progress.has(job.id)) progress.set(job.id, new Map());
  const images = progress.get(job.id);
  images.set(news.index, { ...news, preview: news.preview ?? images.get(news.index)?.preview });
  jobsChanged.raise();
}

export function noteDeleted({ id }) {
  jobs = jobs.filter((job) => job.id !== id);
  if (found) found.jobs = found.jobs.filter((job) => job.id !== id);
  progress.delete(id);
  jobsChanged.raise();
}

export async function submitJob(request) {
  const headers = { "Idempotency-Key": randomId() };
  const post = () => call("POST", "jobs", request, headers);
  // The first attempt may have arrived, and only its reply have been lost. The key makes a second one safe.
  const retry = (error) => (error instanceof ApiError && error.code === "unreachable" ? post() : Promise.reject(error));
  const job = await post().catch(retry);
  if (!findJob(job.id)) noteJob(job);
  jobSubmitted.raise();
}

export const cancelJob = (job) => call("POST", `jobs/${job.id}/cancel`);

/** The server's event then says what is left of the job. */
export const deleteImage = (job, index) => call("DELETE", `jobs/${job.id}/images/${index}`);

export async function deleteJob(job) {
  await call("DELETE", `jobs/${job.id}`);
  noteDeleted(job);
}
