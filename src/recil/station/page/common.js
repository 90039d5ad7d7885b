// What every screen uses: elements, requests, pictures and dialogs.
// Names of parts and files are only ever inserted as text, never as HTML.

const ERROR_SHOWN_MS = 8000;
const JOB_POLL_MS = 150;

export const find = (selector) => document.querySelector(selector);
export const query = (values) => new URLSearchParams(values);
export const notifyChanged = () => dispatchEvent(new Event("station-changed"));

export function counted(count, noun) {
  const plural = count === 1 ? "" : "s";
  return `${count.toLocaleString("en")} ${noun}${plural}`;
}

// Elements

/** Creates an element. Children may be lists, and those that are false or empty are left out. */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

export const hint = (text) => element("p", { className: "hint" }, text);
export const row = (...children) => element("div", { className: "row" }, ...children);

/** Returns a button that takes no second tap while its action runs. */
export function button(content, action, className = "") {
  const node = element("button", { className }, content);
  node.onclick = async () => {
    node.inert = true;
    try {
      await action();
    } finally {
      node.inert = false;
    }
  };
  return node;
}

let errorTimer;

export function showError(text) {
  find("#message").replaceChildren(element("div", {}, text));
  clearTimeout(errorTimer);
  errorTimer = setTimeout(() => find("#message").replaceChildren(), ERROR_SHOWN_MS);
}

// Requests

export function askForToken() {
  if (!find("#login").open) find("#login").showModal();
}

async function request(method, path, body = null) {
  const token = localStorage.getItem("token");
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const isBinary = body instanceof Blob || body instanceof FormData;
  if (body && !isBinary) {
    headers["content-type"] = "application/json";
    body = JSON.stringify(body);
  }

  const response = await fetch(path, { method, headers, body }).catch(() => {
    throw new Error("The station does not answer. Check that it is switched on.");
  });
  if (response.ok) return response;

  if (response.status === 401) askForToken();
  const refusal = await response.json().catch(() => ({ detail: "That did not work." }));
  const error = new Error(refusal.detail);
  error.status = response.status;
  throw error;
}

export async function get(path) {
  const response = await request("GET", path);
  return response.json();
}

export async function post(path, body) {
  const response = await request("POST", path, body);
  return response.status === 204 ? null : response.json();
}

/** Gives photos a class, and returns their new names. With null, they are set aside. */
export async function label(photos, name, isCheck = true) {
  const files = await post("labels", { photos, class: name, is_check: isCheck });
  notifyChanged();
  return files;
}

export const prepareUpdate = () => post("update/prepare").catch(() => {});

// Pictures

export function showBlob(image, blob) {
  const release = () => URL.revokeObjectURL(image.src);
  image.onload = release;
  image.onerror = release;
  image.src = URL.createObjectURL(blob);
  return image;
}

const lazyLoader = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting) continue;
    lazyLoader.unobserve(target);
    target.load();
  }
}, { rootMargin: "300px" });

/** Returns an image that is fetched, since a `src` cannot carry the token. A lazy one waits until it is in sight. */
export function picture(path, isLazy = true) {
  const image = element("img", { alt: "" });
  const show = async (response) => showBlob(image, await response.blob());
  const stayBlank = () => {};
  image.load = () => request("GET", path).then(show, stayBlank);
  if (isLazy) lazyLoader.observe(image);
  else image.load();
  return image;
}

export const partPicture = (name, isLazy) => picture(`parts/photo?${query({ class: name })}`, isLazy);
export const partButton = (name, action) => button([partPicture(name), name], action);

// Dialogs

/** Lets the operator choose a part or name a new one. The result is null if they cancel. */
export async function pickPart() {
  const dialog = find("#picker");
  const input = dialog.querySelector("input");
  const names = await get("parts");
  names.sort((first, second) => first.localeCompare(second));

  return new Promise((resolve) => {
    const choose = (name) => {
      resolve(name);
      dialog.close();
    };
    const buttons = names.map((name) => partButton(name, () => choose(name)));
    const showMatches = () => {
      const typed = input.value.trim();
      const search = typed.toLowerCase();
      const matches = buttons.filter((_, index) => names[index].toLowerCase().includes(search));
      const isNew = typed && !names.some((name) => name.toLowerCase() === search);
      if (isNew) matches.push(button(`New part: ${typed}`, () => choose(typed), "main"));
      dialog.querySelector(".parts").replaceChildren(...matches);
    };

    input.value = "";
    input.oninput = showMatches;
    showMatches();
    dialog.querySelector(".row button").onclick = () => dialog.close();
    dialog.onclose = () => resolve(null);
    dialog.showModal();
    input.blur();  // so that a touch screen's keyboard does not cover the parts
  });
}

export function showUnlearned() {
  location.hash = "#teach";
  setTimeout(() => find("#taught").scrollIntoView(), 500);
}

/** Shows an update or a rollback until it has ended, and returns its outcome. */
export async function followJob(job, isRollback = false) {
  showJob(job, element("progress"));
  const outcome = await waitForJob(job);

  const dialog = find("#job");
  const paragraphs = (lines) => lines.map((line) => element("p", {}, line));
  const seePhotos = () => {
    dialog.close();
    showUnlearned();
  };
  const hasDetails = outcome.for_engineer.length > 0;
  const leavesUnlearnedPhotos = outcome.state === "held_back" || isRollback;
  showJob(
    outcome,
    paragraphs(outcome.lines),
    hasDetails && element("details", {}, element("summary", {}, "For your engineer"), paragraphs(outcome.for_engineer)),
    row(
      leavesUnlearnedPhotos && button("See the photos", seePhotos),
      button("OK", () => dialog.close(), "main"),
    ),
  );
  dispatchEvent(new Event("job-ended"));
  notifyChanged();
  return outcome;
}

async function waitForJob(job) {
  try {
    while (job.state === "working") {
      await new Promise((resolve) => setTimeout(resolve, JOB_POLL_MS));
      job = await get(`jobs/${job.number}`);
    }
    return job;
  } catch (error) {
    return { state: "failed", headline: error.message, lines: ["Your photos are kept."], for_engineer: [] };
  }
}

function showJob(job, ...children) {
  const dialog = find("#job");
  dialog.className = job.state;
  dialog.replaceChildren(element("h2", {}, job.headline), ...children.flat().filter(Boolean));
  if (!dialog.open) dialog.showModal();
}
