// The screen that answers a photo, and takes a confirmation or a correction.

import { addCamera, isLive } from "./camera.js";
import { button, changed, element, find, get, label, partButton, pickPart, post, showBlob } from "./common.js";
import { startTeaching } from "./teach.js";

const still = addCamera(find("#identify-camera"), identify, "Choose a file");
const OWN_RESULT_MS = 20000;  // for so long, the line's camera leaves an operator's result alone
let lastTime, ownSince = 0;

async function identify(photos) {
  find("#result").replaceChildren(element("p", { className: "hint" }, "Looking…"));
  if (!isLive()) showBlob(still, photos[0]).hidden = false;
  const views = new FormData();
  photos.forEach((photo) => views.append("photo", photo));
  ownSince = Date.now();
  try {
    show(await post("predict?keep=true", views), photos);
  } catch (error) {
    find("#result").replaceChildren(headline("No answer", true), element("p", {}, error.message));
  }
  changed();
}

const headline = (text, isDoubt) => element("p", { className: `answer ${isDoubt ? "doubt" : ""}` }, text);

function show(answer, photos) {
  lastTime = answer.time;
  if (answer.error) return find("#result").replaceChildren(headline("No answer", true), element("p", {}, `${answer.file}: ${answer.error}`));
  const best = answer.top[0].class, isRefused = answer.unknown || answer.unsure;
  const text = answer.unknown ? "Unknown part" : answer.unsure ? "Not sure" : answer.doubtful ? `Maybe ${best}` : best;
  // The line's answers change under a finger, so they are labelled in Review.
  const mayLabel = answer.id && photos && !document.body.classList.contains("asking");
  let names = [String(answer.id)];

  const tell = async (name) => {
    if (name === null) return;
    ownSince = Date.now();
    names = await label(names, name, false);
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
      isRefused && button("Teach a new part", () => startTeaching(photos, names), answer.unknown ? "main" : ""),
    ),
  ].filter(Boolean));
}

/** Shows the latest answer to the line's own camera. */
export async function followCamera() {
  const latest = await get("answers/latest");
  if (latest && latest.time !== lastTime && Date.now() - ownSince > OWN_RESULT_MS) {
    still.hidden = true;
    show(latest);
  }
}
