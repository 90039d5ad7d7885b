// The screen on which an operator finds, renames, merges and retires parts.

import { button, counted, element, find, hint, partName, partPicture, row } from "./common.js";
import { learn } from "./jobs.js";
import { MAX_LISTED_PARTS, loadParts, pickPart, search, unlistedNote } from "./picker.js";

const STATES = {
  manual: "Goes to a person",
  unlearned: "Not learned yet",
  automatic: "Automatic",
  retired: "Retired",
};

const input = find("#parts input");
let parts = [];

input.oninput = showMatches;

async function rename({ name }) {
  const newName = prompt(`The new name of ${name}:`, name);
  if (newName && newName !== name) await learn({ rename: { [name]: newName } });
}

async function merge({ name }) {
  const into = await pickPart({ allowsNew: false, except: name });
  if (into === null || !confirm(`Make all photos of ${name} photos of ${into}, and retire ${name}?`)) return;
  await learn({ merge: { [name]: into } });
}

async function retire({ name }) {
  if (confirm(`Stop answering ${name}? Its photos are kept.`)) await learn({ retire: [name] });
}

function actions(part) {
  if (part.state === "retired") return [button("Restore", () => learn({ restore: [part.name] }))];
  if (part.state === "unlearned") return [];
  return [
    button("Rename…", () => rename(part)),
    button("Merge into…", () => merge(part)),
    button("Retire", () => retire(part)),
  ];
}

function partCard(part) {
  const test = part.tested ? ` Right on ${part.right} of ${part.tested} in a test.` : "";
  const description = element("div", {},
    element("h2", {}, partName(part.name)),
    element("p", {}, element("span", { className: `state ${part.state}` }, STATES[part.state]), " ", part.why_manual),
    hint(`${counted(part.photos, "photo")}.${test}`),
  );
  return element("div", { className: "card part" }, partPicture(part.name), description, row(actions(part)));
}

function showMatches() {
  const matches = search(parts, input.value);
  const cards = matches.slice(0, MAX_LISTED_PARTS).map(partCard);
  find("#parts > .hint").textContent = `${counted(matches.length, "part")}.`;
  find("#part-list").replaceChildren(...cards, hint(unlistedNote(matches)));
}

export async function showParts() {
  const order = Object.keys(STATES);
  parts = await loadParts();
  parts.sort((first, second) => order.indexOf(first.state) - order.indexOf(second.state));
  showMatches();
}
