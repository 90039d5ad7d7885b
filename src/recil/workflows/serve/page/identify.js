// The screen that answers a photo, and takes a confirmation or a correction.

import { addCamera, isLive } from "./camera.js";
import { button, changed, element, find, get, label, partButton, pickPart, post, showBlob } from "./common.js";
import { startTeaching } from "./teach.js";

const still = addCamera(find("#identify-camera"), identify, "Choose a file");
let lastId, isAsking = false;

async function identify(photos) {
  find("#result").replaceChildren(element("p", { className: "hint" }, "Looking…"));
  if (!isLive()) showBlob(still, photos[0]).hidden = false;
  const views = new FormData();
  photos.forEach((photo) => views.append("photo", photo));
  isAsking = true;
  try {
    show(await post("predict?keep=true", views), photos);
  } catch (error) {
    find("#result").replaceChildren(headline("No answer", true), element("p", {}, error.message));
  } finally {
    isAsking = false;
  }
  changed();
}

const headline = (text, isDoubt) => element("p", { className: `answer ${isDoubt ? "doubt" : ""}` }, text);

function show(answer, photos) {
  lastId = answer.id ?? lastId;
  const best = answer.top[0].class, isRefused = answer.unknown || answer.unsure;
  const text = answer.unknown ? "Unknown part" : answer.unsure ? "Not sure" : answer.doubtful ? `Maybe ${best}` : best;
  const mayLabel = answer.id && (photos || answer.doubtful) && !document.body.classList.contains("asking");
  let names = [String(answer.id)];

  const tell = async (name) => {
    if (name === null) return;
    names = await label(names, name);
    find("#result").replaceChildren(
      headline(name),
      element("p", {}, `Saved as ${name}.`),
      element("div", { className: "row" }, button("Change that…", async () => tell(await pickPart()))),
    );
  };
  const choices = answer.top.slice(0, 3).map((guess) => partButton(guess.class, () => mayLabel && tell(guess.class)));
  const question = answer.unknown ? "It looks most like these." : answer.doubtful ? "It may be one of these." : "";
  find("#result").replaceChildren(...[
    headline(text, answer.doubtful),
    !photos && element("p", { className: "hint" }, `${answer.file}, ${new Date(answer.time).toLocaleTimeString()}`),
    answer.doubtful && element("p", {}, question, mayLabel && " Tap the right one."),
    mayLabel && !answer.doubtful && button("That is right", () => tell(best), "main wide"),
    mayLabel && !answer.doubtful && element("p", {}, "If not, tap the right one."),
    (answer.doubtful || mayLabel) && element("div", { className: "parts" }, choices.slice(answer.doubtful ? 0 : 1)),
    mayLabel && element("div", { className: "row" },
      button("Another part…", async () => tell(await pickPart())),
      photos && isRefused && button("Teach a new part", () => startTeaching(photos, names), answer.unknown ? "main" : ""),
    ),
  ].filter(Boolean));
}

/** Shows the latest answer to the line's own camera. */
export async function followCamera() {
  const [latest] = await get(`answers?after=${lastId ?? 0}`);
  if (latest && lastId !== undefined && latest.id > lastId && !isAsking) {
    still.hidden = true;
    show(latest);
  }
  lastId ??= latest?.id ?? 0;
}
