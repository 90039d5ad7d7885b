// What every screen uses: elements, requests, pictures and dialogs. Names only ever become text.

export const find = (selector) => document.querySelector(selector);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const query = (values) => new URLSearchParams(values);
export const changed = () => dispatchEvent(new Event("station-changed"));

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

/** Returns a button that takes no second tap while its action runs. */
export function button(content, action, className = "") {
  const made = element("button", { className }, content);
  made.onclick = async () => {
    made.inert = true;
    try {
      await action();
    } finally {
      made.inert = false;
    }
  };
  return made;
}

let hiding;
export function showError(text) {
  find("#message").replaceChildren(element("div", {}, text));
  clearTimeout(hiding);
  hiding = setTimeout(() => find("#message").replaceChildren(), 8000);
}

export function askForToken() {
  if (!find("#login").open) find("#login").showModal();
}

async function call(path, body, method) {
  const token = localStorage.getItem("token");
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  if (body && !(body instanceof Blob || body instanceof FormData)) {
    headers["content-type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(path, { method, headers, body }).catch(() => {
    throw new Error("The station does not answer. Check that it is switched on.");
  });
  if (response.status === 401) askForToken();
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({ detail: "That did not work." }));
  throw Object.assign(new Error(refusal.detail), { status: response.status });
}

export const get = async (path) => (await call(path, null, "GET")).json();

export async function post(path, body) {
  const response = await call(path, body, "POST");
  return response.status === 204 ? null : response.json();
}

export function showBlob(image, blob) {
  image.onload = image.onerror = () => URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(blob);
  return image;
}

// Pictures are fetched, since an address cannot carry the token, and only once they are in sight.
const inSight = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    inSight.unobserve(target);
    target.load();
  }
}, { rootMargin: "300px" });

export function picture(path, isLazy = true) {
  const image = element("img", { alt: "" });
  image.load = () => call(path, null, "GET").then(async (one) => showBlob(image, await one.blob()), () => {});
  if (isLazy) inSight.observe(image);
  else image.load();
  return image;
}

export const partPicture = (name, isLazy) => picture(`parts/photo?${query({ class: name })}`, isLazy);
export const partButton = (name, action) => button([partPicture(name), name], action);

/** Lets the operator choose a part or name a new one. The result is null if they cancel. */
export async function pickPart() {
  const dialog = find("#picker"), input = dialog.querySelector("input");
  const names = (await get("parts")).sort((one, other) => one.localeCompare(other));
  return new Promise((resolve) => {
    const choose = (name) => { resolve(name); dialog.close(); };
    const buttons = names.map((name) => partButton(name, () => choose(name)));
    input.value = "";
    input.oninput = () => {
      const typed = input.value.trim(), has = (name) => name.toLowerCase().includes(typed.toLowerCase());
      const isNew = typed && !names.some((name) => name.toLowerCase() === typed.toLowerCase());
      dialog.querySelector(".parts").replaceChildren(
        ...buttons.filter((_, at) => has(names[at])),
        ...(isNew ? [button(`New part: ${typed}`, () => choose(typed), "main")] : []),
      );
    };
    input.oninput();
    dialog.querySelector(".row button").onclick = () => dialog.close();
    dialog.onclose = () => resolve(null);
    dialog.showModal();
    input.blur();  // so that a touch screen's keyboard does not cover the parts
  });
}

export async function label(photos, name, isCheck = true) {
  const files = await post("labels", { photos, class: name, is_check: isCheck });
  changed();
  return files;
}

export const prepareUpdate = () => post("update/prepare").catch(() => {});

export function showUnlearned() {
  location.hash = "#teach";
  setTimeout(() => find("#taught").scrollIntoView(), 500);
}

/** Shows an update or a rollback until it has ended. */
export async function followJob(job, isRollback = false) {
  const dialog = find("#job");
  const show = (...children) => {
    dialog.className = job.state;
    dialog.replaceChildren(element("h2", {}, job.headline), ...children.flat().filter(Boolean));
    if (!dialog.open) dialog.showModal();
  };
  show(element("progress"));
  try {
    while (job.state === "working") {
      await new Promise((resolve) => setTimeout(resolve, 150));
      job = await get(`jobs/${job.number}`);
    }
  } catch (error) {
    job = { state: "failed", headline: error.message, lines: ["Your photos are kept."], for_engineer: [] };
  }
  const paragraphs = (lines) => lines.map((line) => element("p", {}, line));
  show(
    paragraphs(job.lines),
    job.for_engineer.length && element("details", {}, element("summary", {}, "For your engineer"), paragraphs(job.for_engineer)),
    element("div", { className: "row" },
      (job.state === "held_back" || isRollback) && button("See the photos", () => { dialog.close(); showUnlearned(); }),
      button("OK", () => dialog.close(), "main")),
  );
  dispatchEvent(new Event("job-ended"));
  changed();
  return job;
}
