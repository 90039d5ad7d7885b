// Switches between the screens, and keeps the alarms and the counts current.

import { resumeCamera } from "./camera.js";
import { askForToken, button, counted, element, find, followJob, get, post, prepareUpdate, showError, showUnlearned } from "./common.js";
import { followCamera } from "./identify.js";
import { showReview } from "./review.js";
import { showStatus } from "./status.js";
import { showTeach } from "./teach.js";

const SCREENS = { identify: () => {}, review: showReview, teach: showTeach, status: refresh };
const ACCEPTABLE = ["darker", "brighter", "blurred", "frame"];
const STATUS_MS = 5000, CAMERA_MS = 500;
let status, shownAlarms;

const screen = () => (Object.hasOwn(SCREENS, location.hash.slice(1)) ? location.hash.slice(1) : "identify");

function showScreen() {
  for (const name in SCREENS) {
    find(`#${name}`).hidden = name !== screen();
    find(`nav [href="#${name}"]`).ariaCurrent = name === screen() ? "page" : null;
  }
  if (["review", "teach"].includes(screen())) prepareUpdate();
  return SCREENS[screen()]();
}

function showAlarms(alarms) {
  if (shownAlarms === JSON.stringify(alarms)) return;
  shownAlarms = JSON.stringify(alarms);
  const accept = async () => {
    await post("drift/accept");
    await refresh();
  };
  find("#alarms").replaceChildren(...Object.entries(alarms).map(([code, text]) =>
    element("div", {}, text, ACCEPTABLE.includes(code) && !alarms.unknown && button("This is normal now", accept, "teaching"))));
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
  Object.assign(find("#waiting"), { hidden: !status.waiting, textContent: status.waiting });
  find("#unlearned").hidden = !status.unlearned;
  find("#unlearned span").textContent = `Not learned yet: changes to ${counted(status.unlearned, "photo")}`;
}

async function watchCamera() {
  if (status?.is_watching && screen() === "identify" && !document.hidden) await followCamera().catch(() => {});
  setTimeout(watchCamera, CAMERA_MS);
}

find("#change-token").hidden = !localStorage.getItem("token");
find("#change-token").onclick = askForToken;
find("#unlearned button").onclick = showUnlearned;
find("#unlearned .main").onclick = async () => followJob(await post("update"));
find("#login form").onsubmit = () => {
  localStorage.setItem("token", find("#token").value.replace(/[^!-~]/g, ""));
  location.reload();
};
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  showError(event.reason.message);
});
addEventListener("hashchange", showScreen);
addEventListener("station-changed", refresh);
addEventListener("job-ended", () => screen() === "teach" && showTeach());
setInterval(() => document.hidden || refresh(), STATUS_MS);
refresh().then(showScreen).then(resumeCamera);
watchCamera();
