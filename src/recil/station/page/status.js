// The screen with the station's figures and versions.

import { button, counted, element, find, followJob, post } from "./common.js";

const percent = (part, whole) => `${((100 * part) / whole).toFixed(1)}%`;
const rounded = (value) => value.toLocaleString("en", { maximumSignificantDigits: 2 });

function tile(title, figure, note, className = "") {
  return element("div", { className: `card ${className}` }, title, element("strong", {}, figure ?? "–"), element("p", { className: "hint" }, note));
}

function figures({ answers, automatic, spot_checks: checks, energy }) {
  const limit = checks.max_error === null ? "No limit is set." : `The limit is ${checks.max_error}%.`;
  const checked = checks.checked ? `${checks.wrong} of ${counted(checks.checked, "check")}.` : "None has been reviewed yet.";
  const source = energy ? `It is ${energy.meaning}.` : "The station has no meter.";
  const use = energy?.wh_per_1000_parts ?? null, idle = energy?.idle_w ?? null;
  const basis = use === null ? "It cannot be told from idle power yet." : `On top of idle power, from ${counted(energy.parts, "part")}.`;
  return [
    tile("Answered without a person", answers ? percent(automatic, answers) : null, `Of the last ${counted(answers, "part")}.`),
    tile("Wrong in spot checks", checks.checked ? percent(checks.wrong, checks.checked) : null, `${checked} ${limit}`, checks.is_broken ? "broken" : ""),
    tile("Energy for 1,000 parts", use === null ? null : `${rounded(use)} Wh`, energy ? `${basis} ${source}` : source),
    tile("Power when idle", idle === null ? null : `${rounded(idle)} W`, source),
  ];
}

function version(one, status) {
  const isCurrent = one.task === status.task;
  const learned = new Date(one.learned).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const use = async () => {
    const warning = one.is_held_back ? " It did not pass the checks." : "";
    if (confirm(`Use version ${one.task} from now on?${warning}`)) await followJob(await post("rollback", { to: one.task }), one.task < status.task);
  };
  const accuracy = `${one.accuracy.toFixed(1)}% right in its test${one.may_be_too_high ? ", and maybe less on the line" : ""}`;
  return element("div", { className: `card version ${isCurrent ? "current" : ""}` },
    element("div", {},
      element("strong", {}, `Version ${one.task}${one.is_held_back ? " (did not pass the checks)" : ""}`),
      element("p", {}, one.changes[0].toUpperCase() + one.changes.slice(1)),
      element("p", { className: "hint" }, `${learned}. ${counted(one.classes, "part")}, ${accuracy}.`),
    ),
    isCurrent ? element("strong", {}, "In use") : button("Use this version", use, "teaching"),
  );
}

let shownVersions;

export function showStatus(status) {
  find("#figures").replaceChildren(...figures(status));
  const versions = JSON.stringify([status.task, status.versions]);
  if (versions === shownVersions) return;  // a button must not be replaced under a finger
  shownVersions = versions;
  find("#versions").replaceChildren(...status.versions.map((one) => version(one, status)));
}
