// The jobs that have not ended, oldest first.

import { byId, el, iconButton, keyedList, withVariables } from "./dom.js";
import { formatPercent, plural, promptOf } from "./format.js";
import { allJobs, cancelJob, fractionDone, isActive, jobsChanged } from "./jobs.js";
import { reporting } from "./toast.js";

function jobView({ job }) {
  const prompt = promptOf(job.request);
  const state = el("small");
  const bar = el("div", { class: "bar" });
  const cancel = iconButton("close", "Cancel this job", reporting(() => cancelJob(job)));
  const element = el("li", {}, el("span", { title: prompt }, prompt), state, cancel, bar);
  const update = ({ job }) => {
    const fraction = fractionDone(job);
    const running = job.count > 1 ? `${job.images.length} of ${job.count}` : formatPercent(fraction);
    state.textContent = job.status === "running" ? running : job.count > 1 ? `${job.count} waiting` : "waiting";
    withVariables(bar, { part: fraction });
  };
  return { element, update };
}

export function startQueue() {
  const showJobs = keyedList(byId("queue-jobs"), jobView);
  jobsChanged.listen(() => {
    const active = allJobs().filter(isActive).reverse();
    const left = active.reduce((sum, job) => sum + job.count - job.images.length, 0);
    showJobs(active.map((job) => ({ key: job.id, job })));
    byId("queue-length").textContent = left > 0 ? `${plural(left, "image")} to go` : "Empty";
    document.title = left > 0 ? `(${left}) Tandem` : "Tandem";
  });
}
