// The screen on which an operator teaches a part, and corrects what was taught before.

import { addCamera } from "./camera.js";
import { button, counted, element, find, followJob, get, label, post, query, showBlob } from "./common.js";
import { labellingControls } from "./review.js";

const MIN_PHOTOS_OF_A_NEW_PART = 5;

const nameInput = find("#part-name");
const tilesByPhoto = new Map();  // the photos that are not sent yet
const answerIds = [];  // the log's ids of the photos that came from Identify
let knownParts = [];

addCamera(find("#teach-camera"), addPhotos, "Choose files");
nameInput.oninput = showCount;
find("#teach-button").onclick = teach;

function addPhotos(photos) {
  for (const photo of photos) {
    const image = showBlob(element("img", { alt: "" }), photo);
    const tile = button(image, () => removePhoto(photo));
    tile.ariaLabel = "Leave this photo out";
    tilesByPhoto.set(photo, tile);
    find("#shots").append(tile);
  }
  showCount();
}

function removePhoto(photo) {
  tilesByPhoto.get(photo).remove();
  tilesByPhoto.delete(photo);
  showCount();
}

function showCount() {
  const name = nameInput.value.trim();
  const isKnown = knownParts.includes(name);
  const needed = isKnown ? 1 : MIN_PHOTOS_OF_A_NEW_PART;
  const missing = needed - tilesByPhoto.size;

  const sentences = [`${counted(tilesByPhoto.size, "photo")}.`];
  if (missing > 0) sentences.push(`Take at least ${missing} more.`);
  else if (!name) sentences.push("The part needs a name.");
  if (isKnown) sentences.push(`They will be added to those of ${name}.`);

  find("#shot-count").textContent = sentences.join(" ");
  find("#teach-button").disabled = !name || missing > 0;
}

/** Opens this screen with photos that were answered on Identify, under the log's `ids`. */
export function startTeaching(photos, ids) {
  addPhotos(photos);
  answerIds.push(...ids);
  location.hash = "#teach";
}

async function sendPhoto(photo, name) {
  try {
    await post(`taught?${query({ class: name })}`, photo);
  } catch (error) {
    throw new Error(photo.name ? `${photo.name}: ${error.message}` : error.message);
  }
}

async function teach() {
  const name = nameInput.value.trim();
  find("#teach-button").disabled = true;
  try {
    for (const photo of tilesByPhoto.keys()) await sendPhoto(photo, name);
    [...tilesByPhoto.keys()].forEach(removePhoto);
    nameInput.value = "";
  } finally {
    showCount();
  }

  const job = await post("update");
  // Those answers need no review any more. They may have left the log already, which is no error.
  const taughtIds = answerIds.splice(0);
  if (taughtIds.length) label(taughtIds, null, false).catch(() => {});
  await followJob(job);
}

function taughtCard(group) {
  const isUnlearned = group.kind === "unlearned";
  const summary = element("summary", {}, group.filed_as, isUnlearned && ": not learned yet");
  const card = element("details", { className: "card", open: isUnlearned }, summary);
  card.addEventListener("toggle", () => card.append(...labellingControls(group, showTeach)), { once: true });
  return card;
}

export async function showTeach() {
  const [parts, groups] = await Promise.all([get("parts"), get("taught")]);
  const taughtParts = groups.map((group) => group.filed_as);
  knownParts = [...new Set([...parts, ...taughtParts])];
  find("#part-names").replaceChildren(...knownParts.map((value) => element("option", { value })));
  showCount();

  const heading = groups.length ? [element("h2", {}, "Taught here")] : [];
  find("#taught").replaceChildren(...heading, ...groups.map(taughtCard));
}
