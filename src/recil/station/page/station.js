// Switches between the screens, and keeps the alarms and the counts current.

import { resumeCamera } from "./camera.js";
import { askForToken, button, counted, element, find, get, post, showError } from "./common.js";
import { followLine } from "./identify.js";
import { learn, prepareUpdate, showUnlearned } from "./jobs.js";
import { showParts } from "./parts.js";
import { showReview } from "./review.js";
import { showStatus } from "./status.js";
import { showTeach } from "./teach.js";

// What each screen does when it is opened.
const SCREENS = { identify: () => {}, review: showReview, teach: showTeach, parts: showParts, status: refresh };
const DRIFT_ALARMS = ["darker", "brighter", "blurred", "frame", "unknown"];
const NOTICES = ["missed", "log"];
const STATUS_POLL_MS = 5000;
const LINE_POLL_MS = 500;

let status;
let shownAlarmsJson;

function currentScreen() {
  const name = location.hash.slice(1);
  return Object.hasOwn(SCREENS, name) ? name : "identify";
}

function showScreen() {
  const current = currentScreen();
  for (const name in SCREENS) {
    find(`#${name}`).hidden = name !== current;
    find(`nav [href="#${name}"]`).ariaCurrent = name === current ? "page" : null;
  }
  scrollTo(0, 0);
  if (["review", "teach", "parts"].includes(current)) prepareUpdate();
  return SCREENS[current]();
}

async function accept(code) {
  await post(`drift/accept?code=${code}`);
  await refresh();
}

function showAlarms(alarms) {
  const alarmsJson = JSON.stringify(alarms);
  if (alarmsJson === shownAlarmsJson) return;
  shownAlarmsJson = alarmsJson;

  const banners = Object.entries(alarms).map(([code, text]) => {
    const reply = (DRIFT_ALARMS.includes(code) && "This is normal now") || (NOTICES.includes(code) && "Noted");
    return element("div", {}, text, reply && button(reply, () => accept(code), "teaching"));
  });
  find("#alarms").replaceChildren(...banners);
}

async function refresh() {
  try {
    status = await get("status");
  } catch (error) {
    return showAlarms(error.status === 401 ? {} : { offline: error.message });
  }
  document.title = `${status.name}: recil station`;
  document.body.classList.toggle("asking", !status.may_teach);
  showAlarms(status.alarms);
  showStatus(status);
  find("#waiting").hidden = !status.waiting;
  find("#waiting").textContent = status.waiting;
  find("#unlearned").hidden = !status.unlearned;
  find("#unlearned a").textContent = `${counted(status.unlearned, "photo")} to learn`;
}

async function pollLine() {
  if (status && currentScreen() === "identify" && !document.hidden) await followLine().catch(() => {});
  setTimeout(pollLine, LINE_POLL_MS);
}

find("#change-token").hidden = !localStorage.getItem("token");
find("#change-token").onclick = askForToken;
find("#unlearned a").onclick = showUnlearned;
find("#unlearned .main").onclick = () => learn();
find("#login form").onsubmit = () => {
  const token = find("#token").value.replace(/[^!-~]/g, "");  // only visible ASCII characters
  localStorage.setItem("token", token);
  location.reload();
};

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  showError(event.reason.message);
});
addEventListener("hashchange", showScreen);
addEventListener("station-changed", refresh);
addEventListener("job-ended", () => {
  if (["teach", "parts"].includes(currentScreen())) showScreen();
});

setInterval(() => {
  if (!document.hidden) refresh();
}, STATUS_POLL_MS);
refresh().then(showScreen).then(resumeCamera);
pollLine();
