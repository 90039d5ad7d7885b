// The screen with the station's figures and versions.

import { button, counted, element, find, followJob, hint, post } from "./common.js";

const NO_METER = "The station has no meter.";

const percent = (part, whole) => `${((100 * part) / whole).toFixed(1)}%`;
const rounded = (value) => value.toLocaleString("en", { maximumSignificantDigits: 2 });
const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

function tile(title, figure, note, className = "") {
  const value = element("strong", {}, figure ?? "–");
  return element("div", { className: `card ${className}` }, title, value, hint(note));
}

function automationTile({ answers, automatic }) {
  const figure = answers ? percent(automatic, answers) : null;
  return tile("Answered without a person", figure, `Of the last ${counted(answers, "part")}.`);
}

function spotCheckTile(checks) {
  const figure = checks.checked ? percent(checks.wrong, checks.checked) : null;
  const count = checks.checked ? `${checks.wrong} of ${counted(checks.checked, "check")}.` : "None has been reviewed yet.";
  const limit = checks.max_error === null ? "No limit is set." : `The limit is ${checks.max_error}%.`;
  return tile("Wrong in spot checks", figure, `${count} ${limit}`, checks.is_broken ? "broken" : "");
}

function energyTile(energy) {
  const title = "Energy for 1,000 parts";
  if (!energy) return tile(title, null, NO_METER);

  const source = `It is ${energy.meaning}.`;
  if (energy.wh_per_1000_parts === null) return tile(title, null, `It cannot be told from idle power yet. ${source}`);

  const basis = `On top of idle power, from ${counted(energy.parts, "part")}.`;
  return tile(title, `${rounded(energy.wh_per_1000_parts)} Wh`, `${basis} ${source}`);
}

function idlePowerTile(energy) {
  const title = "Power when idle";
  if (!energy) return tile(title, null, NO_METER);

  const figure = energy.idle_w === null ? null : `${rounded(energy.idle_w)} W`;
  return tile(title, figure, `It is ${energy.meaning}.`);
}

async function deploy(version, currentTask) {
  const warning = version.is_held_back ? " It did not pass the checks." : "";
  if (!confirm(`Use version ${version.task} from now on?${warning}`)) return;
  const job = await post("rollback", { to: version.task });
  await followJob(job, version.task < currentTask);
}

function versionCard(version, currentTask) {
  const isCurrent = version.task === currentTask;
  const heldBack = version.is_held_back ? " (did not pass the checks)" : "";
  const learned = new Date(version.learned).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const caveat = version.may_be_too_high ? ", and maybe less on the line" : "";
  const accuracy = `${version.accuracy.toFixed(1)}% right in its test${caveat}`;

  const description = element("div", {},
    element("strong", {}, `Version ${version.task}${heldBack}`),
    element("p", {}, capitalised(version.changes)),
    hint(`${learned}. ${counted(version.classes, "part")}, ${accuracy}.`),
  );
  const action = isCurrent
    ? element("strong", {}, "In use")
    : button("Use this version", () => deploy(version, currentTask), "teaching");
  return element("div", { className: `card version ${isCurrent ? "current" : ""}` }, description, action);
}

let shownVersionsJson;

export function showStatus(status) {
  find("#figures").replaceChildren(
    automationTile(status),
    spotCheckTile(status.spot_checks),
    energyTile(status.energy),
    idlePowerTile(status.energy),
  );

  // Redraw the versions only if they have changed, so that no button is replaced during a tap.
  const versionsJson = JSON.stringify([status.task, status.versions]);
  if (versionsJson === shownVersionsJson) return;
  shownVersionsJson = versionsJson;
  find("#versions").replaceChildren(...status.versions.map((version) => versionCard(version, status.task)));
}
