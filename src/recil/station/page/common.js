// What every screen uses: elements, requests and pictures.
// Names of parts and files are only ever inserted as text, never as HTML.

const ERROR_SHOWN_MS = 8000;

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

/** Returns a text with parts' names, whose lines also break at the underscores in those. */
export function partName(name) {
  const words = name.split(/(?<=[_/])/);
  return element("span", {}, words.flatMap((word) => [word, element("wbr")]));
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

export async function request(method, path, body = null) {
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

export const NONE_OF_OURS = "unknown";

/** Gives photos a class or NONE_OF_OURS, and returns their new names. With null, they are set aside. */
export async function label(photos, name) {
  const files = await post("labels", { photos, class: name });
  notifyChanged();
  return files;
}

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
export const partButton = (name, action) => button([partPicture(name), partName(name)], action);

/** Shows the whole of a photo, until a tap. */
export function enlarge(name) {
  const dialog = find("#enlarged");
  dialog.replaceChildren(picture(`photo?${query({ name, whole: true })}`, false), element("button", {}, "Close"));
  dialog.onclick = () => dialog.close();
  dialog.showModal();
}

/** Returns a close-up of a photo as a button, beside another that enlarges it. */
export function photoTile(name, ariaLabel, action) {
  const closeUp = element("button", { ariaLabel, onclick: action }, picture(`photo?${query({ name })}`));
  const zoom = element("button", { className: "zoom", ariaLabel: "Enlarge", onclick: () => enlarge(name) });
  return element("div", {}, closeUp, zoom);
}
