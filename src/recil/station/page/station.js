// Switches between the screens, and keeps the alarms and the counts current.

import { resumeCamera } from "./camera.js";
import {
  askForToken, button, counted, element, find, followJob, get, post, prepareUpdate, showError, showUnlearned,
} from "./common.js";
import { followCamera } from "./identify.js";
import { showReview } from "./review.js";
import { showStatus } from "./status.js";
import { showTeach } from "./teach.js";

// What each screen does when it is opened.
const SCREENS = { identify: () => {}, review: showReview, teach: showTeach, status: refresh };
const ACCEPTABLE_ALARMS = ["darker", "brighter", "blurred", "frame"];
const STATUS_POLL_MS = 5000;
const CAMERA_POLL_MS = 500;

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
  if (["review", "teach"].includes(current)) prepareUpdate();
  return SCREENS[current]();
}

async function acceptDrift() {
  await post("drift/accept");
  await refresh();
}

function showAlarms(alarms) {
  const alarmsJson = JSON.stringify(alarms);
  if (alarmsJson === shownAlarmsJson) return;
  shownAlarmsJson = alarmsJson;

  const banners = Object.entries(alarms).map(([code, text]) => {
    const mayAccept = ACCEPTABLE_ALARMS.includes(code) && !alarms.unknown;
    return element("div", {}, text, mayAccept && button("This is normal now", acceptDrift, "teaching"));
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
  find("#unlearned span").textContent = `Not learned yet: changes to ${counted(status.unlearned, "photo")}`;
}

async function pollCamera() {
  const showsLineCamera = status?.is_watching && currentScreen() === "identify" && !document.hidden;
  if (showsLineCamera) await followCamera().catch(() => {});
  setTimeout(pollCamera, CAMERA_POLL_MS);
}

find("#change-token").hidden = !localStorage.getItem("token");
find("#change-token").onclick = askForToken;
find("#unlearned button").onclick = showUnlearned;
find("#unlearned .main").onclick = async () => followJob(await post("update"));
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
  if (currentScreen() === "teach") showTeach();
});

setInterval(() => {
  if (!document.hidden) refresh();
}, STATUS_POLL_MS);
refresh().then(showScreen).then(resumeCamera);
pollCamera();
