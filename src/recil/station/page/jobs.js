// Starts updates, and shows them and rollbacks until they have ended.

import { button, element, find, get, notifyChanged, partName, post, row } from "./common.js";

const JOB_POLL_MS = 150;

export const prepareUpdate = () => post("update/prepare").catch(() => {});

/** Learns the taught photos, and any changes to the parts. */
export async function learn(changes = {}) {
  const { limit } = await get("status");
  if (limit.state === "certified" && !confirm("This makes a new version, whose limit may need new spot checks. Go on?")) return;
  await followJob(await post("update", changes));
}

export function showUnlearned() {
  location.hash = "#teach";
  setTimeout(() => find("#taught").scrollIntoView(), 500);
}

export async function followJob(job, isRollback = false) {
  showJob(job, element("progress"));
  const outcome = await waitForJob(job);

  const dialog = find("#job");
  const paragraphs = (lines) => lines.map((line) => element("p", {}, partName(line)));
  const seePhotos = () => {
    dialog.close();
    showUnlearned();
  };
  const hasDetails = outcome.for_engineer.length > 0;
  const arePhotosInDoubt = outcome.state === "held_back" || outcome.needs_attention || isRollback;
  showJob(
    outcome,
    paragraphs(outcome.lines),
    hasDetails && element("details", {}, element("summary", {}, "For your engineer"), paragraphs(outcome.for_engineer)),
    row(
      arePhotosInDoubt && button("See the photos", seePhotos),
      button("OK", () => dialog.close(), "main"),
    ),
  );
  dispatchEvent(new Event("job-ended"));
  notifyChanged();
}

async function waitForJob(job) {
  try {
    while (job.state === "working") {
      await new Promise((resolve) => setTimeout(resolve, JOB_POLL_MS));
      job = await get(`jobs/${job.number}`);
    }
    return job;
  } catch (error) {
    return { state: "failed", headline: error.message, lines: ["Your photos are kept."], for_engineer: [] };
  }
}

function showJob(job, ...children) {
  const dialog = find("#job");
  dialog.className = job.needs_attention ? "attention" : job.state;
  dialog.replaceChildren(element("h2", {}, partName(job.headline)), ...children.flat().filter(Boolean));
  if (!dialog.open) dialog.showModal();
}
