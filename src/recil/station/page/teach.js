// The screen on which an operator teaches a part, and corrects what was taught before.
// Each photo is stored under its part at once, so none is lost or left over for the next part.

import { addCamera } from "./camera.js";
import { counted, element, find, get, label, notifyChanged, partName, photoTile, post, query } from "./common.js";
import { learn } from "./jobs.js";
import { pickPart } from "./picker.js";
import { labellingControls } from "./review.js";

const MIN_PHOTOS_OF_A_NEW_PART = 5;

let part = null;  // the name of the one that is being taught

addCamera(find("#teach-camera"), sendPhotos, "Choose files");
find("#part-name").onclick = async () => {
  part = (await pickPart()) ?? part;
  await showTeach();
};
find("#teach-button").onclick = async () => {
  part = null;
  await showTeach();
  await learn();
};

export function startTeaching(name) {
  part = name;
  location.hash = "#teach";
}

async function sendPhotos(photos) {
  const name = part;
  try {
    for (const photo of photos) await sendPhoto(photo, name);
  } finally {
    notifyChanged();
    await showTeach();
  }
}

async function sendPhoto(photo, name) {
  try {
    await post(`taught?${query({ class: name })}`, photo);
  } catch (error) {
    throw new Error(photo.name ? `${photo.name}: ${error.message}` : error.message);
  }
}

async function removePhoto(photo) {
  await label([photo], null);
  await showTeach();
}

function showLesson(photos, isKnown) {
  const missing = (isKnown ? 1 : MIN_PHOTOS_OF_A_NEW_PART) - photos.length;
  const sentences = [`${counted(photos.length, "photo")}.`];
  if (missing > 0) sentences.push(`Take at least ${missing} more.`);
  if (isKnown) sentences.push(`They will be added to those of ${part}.`);

  find("#part-name").replaceChildren(partName(part ?? "Choose or name the part…"));
  find("#teach-camera").disabled = !part;
  find("#shot-count").textContent = part ? sentences.join(" ") : "";
  find("#shots").replaceChildren(...photos.map((photo) => photoTile(photo, "Remove this photo", () => removePhoto(photo))));
  find("#teach-button").disabled = !part || missing > 0;
}

function taughtCard(group) {
  const isUnlearned = group.kind === "unlearned";
  const summary = element("summary", {}, partName(group.filed_as), isUnlearned && ": not learned yet");
  const card = element("details", { className: "card", open: isUnlearned }, summary);
  card.addEventListener("toggle", () => card.append(...labellingControls(group, showTeach)), { once: true });
  return card;
}

export async function showTeach() {
  const [knownParts, groups] = await Promise.all([get("parts"), get("taught")]);
  const tidied = part?.split(/\s+/).join(" ");
  const lesson = groups.find((group) => group.kind === "unlearned" && [part, tidied].includes(group.filed_as));
  showLesson(lesson?.photos ?? [], knownParts.includes(part));

  const others = groups.filter((group) => group !== lesson);
  const heading = others.length ? [element("h2", {}, "Taught here")] : [];
  find("#taught").replaceChildren(...heading, ...others.map(taughtCard));
}
