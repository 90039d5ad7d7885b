// The screen that answers a photo, shows the line's answers, and takes a person's decision on either.

import { addCamera, isLive } from "./camera.js";
import {
  NONE_OF_OURS, button, element, enlarge, find, get, hint, label, notifyChanged, partButton, partName, picture,
  post, query, request, row, showBlob,
} from "./common.js";
import { pickPart } from "./picker.js";
import { startTeaching } from "./teach.js";

const OPERATOR_RESULT_MS = 20000;  // for so long, the line leaves an operator's result alone
const LISTED_LINE_PARTS = 6;
const REASONS = {
  unknown: "It looks most like these.",
  unsure: "It may be one of these.",
  manual_part: "A person checks this part for now. Status says why.",
  incomplete: "The photo may be incomplete.",
};

const still = addCamera(find("#identify-camera"), identify, "Choose a file");
let latestLineId = 0;
let lastOperatorActionMs = 0;

const mayTeach = () => !document.body.classList.contains("asking");

async function identify(photos) {
  showResult(hint("Looking…"));
  still.hidden = isLive();
  still.onclick = null;
  if (!isLive()) showBlob(still, photos[0]);

  const views = new FormData();
  photos.forEach((photo) => views.append("photo", photo));
  lastOperatorActionMs = Date.now();
  try {
    showAnswer(await post("predict?source=page&keep=true", views), mayTeach());
  } catch (error) {
    showNoAnswer(error.message);
  }
  notifyChanged();
}

function showResult(...children) {
  find("#result").replaceChildren(...children.flat().filter(Boolean));
}

function headline(text, isDoubtful) {
  const node = element("p", { className: `answer ${isDoubtful ? "doubt" : ""}` }, partName(text));
  node.classList.toggle("long", text.length > 24);
  return node;
}

function showNoAnswer(reason) {
  showResult(headline("No answer", true), element("p", {}, reason));
}

function answerText(answer) {
  if (answer.error) return "No answer";
  if (answer.unknown) return "Unknown part";
  if (answer.reason === "unsure" && answer.unsure) return "Not sure";
  const best = answer.top[0].class;
  return answer.doubtful ? `Maybe ${best}` : best;
}

/** Shows an answer. No choice is highlighted, since a person must look at the part and not at the model. */
function showAnswer(answer, mayLabel) {
  if (answer.error) return showNoAnswer(`${answer.file}: ${answer.error}`);

  async function decide(name) {
    if (name === null) return;
    lastOperatorActionMs = Date.now();
    await label([String(answer.id)], name);
    const text = name === NONE_OF_OURS ? "None of our parts" : name;
    const change = button("Change that…", () => showAnswer(answer, true));
    showResult(headline(text), element("p", {}, "Saved."), row(change));
  }

  async function teach() {
    const name = await pickPart();
    if (name === null) return;
    await decide(name);
    startTeaching(name);
  }

  const guesses = answer.top.slice(0, 3).map((guess) => partButton(guess.class, () => mayLabel && decide(guess.class)));
  const origin = [answer.file, answer.reference, new Date(answer.time).toLocaleTimeString()].filter(Boolean);
  showResult(
    headline(answerText(answer), answer.doubtful),
    answer.source !== "page" && hint(origin.join(", ")),
    element("p", {}, REASONS[answer.reason], mayLabel && " Tap the part that it is."),
    (answer.doubtful || mayLabel) && element("div", { className: "parts" }, guesses),
    mayLabel && row(
      button("Another part…", async () => decide(await pickPart())),
      button("None of our parts", () => decide(NONE_OF_OURS)),
      button("Teach a new part…", teach),
    ),
  );
}

async function showLinePhoto(answer) {
  const name = String(answer.id);
  try {
    const response = await request("GET", `photo?${query({ name, whole: true })}`);
    showBlob(still, await response.blob());
    still.onclick = () => enlarge(name);
    still.hidden = false;
  } catch {
    still.hidden = true;
  }
}

function lineTile(answer) {
  const hold = () => {
    lastOperatorActionMs = Date.now();
    showAnswer(answer, true);
    scrollTo(0, 0);
    return showLinePhoto(answer);
  };
  const closeUp = picture(`photo?${query({ name: answer.id })}`, false);
  return button([closeUp, partName(answerText(answer))], hold, answer.doubtful ? "doubt" : "");
}

/** Shows the line's latest answers. Those change while a finger moves, so the first tap only holds one. */
export async function followLine() {
  if (Date.now() - lastOperatorActionMs <= OPERATOR_RESULT_MS) return;
  const records = await get(`answers?after=${latestLineId}`);
  const answers = records.filter((record) => record.source && record.source !== "page").slice(0, LISTED_LINE_PARTS);
  if (!answers.length) return;
  latestLineId = answers[0].id;

  if (mayTeach()) {
    const list = find("#line .parts");
    list.prepend(...answers.map(lineTile));
    [...list.children].slice(LISTED_LINE_PARTS).forEach((tile) => tile.remove());
    find("#line").hidden = false;
    await showLinePhoto(answers[0]);
  }
  if (Date.now() - lastOperatorActionMs > OPERATOR_RESULT_MS) showAnswer(answers[0], false);
}
