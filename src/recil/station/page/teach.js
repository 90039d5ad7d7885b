// The screen on which an operator teaches a part, and corrects what was taught before.

import { addCamera } from "./camera.js";
import { button, counted, element, find, followJob, get, label, post, query, showBlob } from "./common.js";
import { labelling } from "./review.js";

const FEWEST_FOR_A_NEW_PART = 5;
const shots = new Map();  // each photo, with its tile
const nameInput = find("#part-name");
let known = [], answered = [];  // the latter are the log's ids for photos that came from Identify

addCamera(find("#teach-camera"), add, "Choose files");
nameInput.oninput = showCount;
find("#teach-button").onclick = teach;

function add(photos) {
  for (const photo of photos) {
    const tile = button(showBlob(element("img", { alt: "" }), photo), () => drop(photo));
    tile.ariaLabel = "Leave this photo out";
    shots.set(photo, tile);
    find("#shots").append(tile);
  }
  showCount();
}

function drop(photo) {
  shots.get(photo).remove();
  shots.delete(photo);
  showCount();
}

function showCount() {
  const name = nameInput.value.trim(), isKnown = known.includes(name);
  const lacking = (isKnown ? 1 : FEWEST_FOR_A_NEW_PART) - shots.size;
  find("#shot-count").textContent = [
    `${counted(shots.size, "photo")}.`,
    lacking > 0 ? `Take at least ${lacking} more.` : !name && "The part needs a name.",
    isKnown && `They will be added to those of ${name}.`,
  ].filter(Boolean).join(" ");
  find("#teach-button").disabled = !name || lacking > 0;
}

export function startTeaching(photos, ids) {
  add(photos);
  answered.push(...ids);
  location.hash = "#teach";
}

async function teach() {
  const name = nameInput.value.trim();
  find("#teach-button").disabled = true;
  try {
    for (const photo of shots.keys()) {
      await post(`taught?${query({ class: name })}`, photo).catch((error) => {
        throw new Error(`${photo.name ? `${photo.name}: ` : ""}${error.message}`);
      });
    }
    [...shots.keys()].forEach(drop);
    nameInput.value = "";
  } finally {
    showCount();
  }
  const job = await post("update");
  if (answered.length) label(answered.splice(0), null, false).catch(() => {});  // they may have left the log
  await followJob(job);
}

export async function showTeach() {
  const [parts, groups] = await Promise.all([get("parts"), get("taught")]);
  known = [...new Set([...parts, ...groups.map((group) => group.filed_as)])];
  find("#part-names").replaceChildren(...known.map((value) => element("option", { value })));
  showCount();
  find("#taught").replaceChildren(
    ...(groups.length ? [element("h2", {}, "Taught here")] : []),
    ...groups.map((group) => {
      const open = group.kind === "unlearned";
      const card = element("details", { className: "card", open }, element("summary", {}, group.filed_as, open && ": not learned yet"));
      card.addEventListener("toggle", () => card.append(...labelling(group, showTeach)), { once: true });
      return card;
    }),
  );
}
