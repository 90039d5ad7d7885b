// The screen that answers a photo, and takes a confirmation or a correction.

import { addCamera, isLive } from "./camera.js";
import {
  button, element, find, get, hint, label, notifyChanged, partButton, pickPart, post, row, showBlob,
} from "./common.js";
import { startTeaching } from "./teach.js";

const OPERATOR_RESULT_MS = 20000;  // for so long, the line's camera leaves an operator's result alone

const still = addCamera(find("#identify-camera"), identify, "Choose a file");
let shownAnswerTime;
let lastOperatorActionMs = 0;

async function identify(photos) {
  showResult(hint("Looking…"));
  if (!isLive()) {
    showBlob(still, photos[0]);
    still.hidden = false;
  }

  const views = new FormData();
  photos.forEach((photo) => views.append("photo", photo));
  lastOperatorActionMs = Date.now();
  try {
    showAnswer(await post("predict?keep=true", views), photos);
  } catch (error) {
    showNoAnswer(error.message);
  }
  notifyChanged();
}

function showResult(...children) {
  find("#result").replaceChildren(...children.filter(Boolean));
}

function headline(text, isDoubtful) {
  return element("p", { className: `answer ${isDoubtful ? "doubt" : ""}` }, text);
}

function showNoAnswer(reason) {
  showResult(headline("No answer", true), element("p", {}, reason));
}

function answerText(answer) {
  if (answer.unknown) return "Unknown part";
  if (answer.unsure) return "Not sure";
  const best = answer.top[0].class;
  return answer.doubtful ? `Maybe ${best}` : best;
}

/** Shows an answer. `photos` are the operator's, and are missing if the line's camera has asked. */
function showAnswer(answer, photos) {
  shownAnswerTime = answer.time;
  if (answer.error) return showNoAnswer(`${answer.file}: ${answer.error}`);

  // The line's answers change while a finger moves to them, so they are labelled in Review.
  const mayLabel = answer.id && photos && !document.body.classList.contains("asking");
  let photoNames = [String(answer.id)];

  async function labelAs(name) {
    if (name === null) return;
    lastOperatorActionMs = Date.now();
    photoNames = await label(photoNames, name, false);
    showResult(
      headline(name),
      element("p", {}, `Saved as ${name}.`),
      row(button("Change that…", pickAndLabel)),
    );
  }

  async function pickAndLabel() {
    await labelAs(await pickPart());
  }

  const children = [headline(answerText(answer), answer.doubtful)];
  if (!photos) children.push(hint(`${answer.file}, ${new Date(answer.time).toLocaleTimeString()}`));

  const guesses = answer.top.slice(0, 3).map((guess) => guess.class);
  const guessButtons = guesses.map((name) => partButton(name, () => mayLabel && labelAs(name)));
  if (answer.doubtful) {
    const prompt = answer.unknown ? "It looks most like these." : "It may be one of these.";
    children.push(
      element("p", {}, prompt, mayLabel && " Tap the right one."),
      element("div", { className: "parts" }, guessButtons),
    );
  } else if (mayLabel) {
    children.push(
      button("That is right", () => labelAs(guesses[0]), "main wide"),
      element("p", {}, "If not, tap the right one."),
      element("div", { className: "parts" }, guessButtons.slice(1)),
    );
  }

  if (mayLabel) {
    const isRefused = answer.unknown || answer.unsure;
    const teach = () => startTeaching(photos, photoNames);
    children.push(row(
      button("Another part…", pickAndLabel),
      isRefused && button("Teach a new part", teach, answer.unknown ? "main" : ""),
    ));
  }
  showResult(...children);
}

/** Shows the latest answer to the line's own camera. */
export async function followCamera() {
  const latest = await get("answers/latest");
  const isOperatorBusy = Date.now() - lastOperatorActionMs <= OPERATOR_RESULT_MS;
  if (latest && latest.time !== shownAnswerTime && !isOperatorBusy) {
    still.hidden = true;
    showAnswer(latest);
  }
}
