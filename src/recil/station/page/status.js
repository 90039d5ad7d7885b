// The screen with the station's figures and versions.

import { button, counted, element, find, hint, partName, post, request } from "./common.js";
import { followJob } from "./jobs.js";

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

function limitTile({ limit, spot_checks: checks }) {
  const count = checks.checked ? ` ${checks.wrong} of ${counted(checks.checked, "spot check")} of this version were wrong.` : "";
  const title = checks.max_error === null ? "Limit on wrong answers" : `Limit of ${checks.max_error}% wrong answers`;
  return tile(title, capitalised(limit.state), limit.explanation + count, limit.state);
}

function showLimitBar({ limit, spot_checks: checks, manual_parts: manualParts }) {
  const count = Object.keys(manualParts).length;
  const state = checks.max_error === null ? "No limit on wrong answers" : `Limit of ${checks.max_error}%: ${limit.state}`;
  const manual = count ? `. ${counted(count, "kind")} of part to check by hand.` : "";
  find("#limit").textContent = state + manual;
  find("#limit").className = limit.state;
}

function showManualParts(manualParts) {
  const items = Object.entries(manualParts).map(([name, why]) => element("p", {}, element("strong", {}, partName(name)), `: ${why}`));
  const list = [element("h2", {}, "Parts that go to a person"), element("div", { className: "card" }, items)];
  find("#manual-parts").replaceChildren(...(items.length ? list : []));
}

async function exportLog() {
  const response = await request("GET", "answers.csv");
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download: "answers.csv" }).click();
  URL.revokeObjectURL(href);
}

find("#export").onclick = exportLog;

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
  const certified = version.is_certified ? " (was certified)" : "";
  const learned = new Date(version.learned).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const caveat = version.may_be_too_high ? ", and maybe less on the line" : "";
  const accuracy = `${version.accuracy.toFixed(1)}% right in its test${caveat}`;

  const description = element("div", {},
    element("strong", {}, `Version ${version.task}${heldBack}${certified}`),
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
  showLimitBar(status);
  showManualParts(status.manual_parts);
  find("#figures").replaceChildren(
    limitTile(status),
    automationTile(status),
    energyTile(status.energy),
    idlePowerTile(status.energy),
  );

  // Redraw the versions only if they have changed, so that no button is replaced during a tap.
  const versionsJson = JSON.stringify([status.task, status.versions]);
  if (versionsJson === shownVersionsJson) return;
  shownVersionsJson = versionsJson;
  find("#versions").replaceChildren(...status.versions.map((version) => versionCard(version, status.task)));
}
