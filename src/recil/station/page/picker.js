// Searches the parts, and lets the operator choose one.

import { button, counted, find, get, partButton } from "./common.js";

export const MAX_LISTED_PARTS = 40;

const wordsOf = (text) => text.toLowerCase().split(/[^\p{L}\p{N}]+/u).filter(Boolean);
const collator = new Intl.Collator(undefined, { numeric: true });

export async function loadParts() {
  const parts = await get("catalogue");
  return parts.sort((first, second) => collator.compare(first.name, second.name));
}

/** Returns the parts whose names hold every typed word, whatever stands between. The exact name is first. */
export function search(parts, typed) {
  const words = wordsOf(typed);
  const letters = (part) => wordsOf(part.name).join("");
  const matches = parts.filter((part) => words.every((word) => letters(part).includes(word)));
  const isExact = (part) => letters(part) === words.join("");
  return matches.sort((first, second) => isExact(second) - isExact(first));
}

export function unlistedNote(matches) {
  const unlisted = matches.length - MAX_LISTED_PARTS;
  return unlisted > 0 ? `And ${counted(unlisted, "more part")}. Type a name to find one.` : "";
}

/** Lets the operator choose a part, or name a new one if that is allowed. The result is null if they cancel. */
export async function pickPart({ allowsNew = true, except = null } = {}) {
  const dialog = find("#picker");
  const input = dialog.querySelector("input");
  const parts = (await loadParts()).filter((part) => part.state !== "retired" && part.name !== except);

  return new Promise((resolve) => {
    const choose = (name) => {
      resolve(name);
      dialog.close();
    };
    const showMatches = () => {
      const typed = input.value.trim();
      const matches = search(parts, typed);
      const buttons = matches.slice(0, MAX_LISTED_PARTS).map(({ name }) => partButton(name, () => choose(name)));
      const isNew = typed && !parts.some(({ name }) => name.toLowerCase() === typed.toLowerCase());
      if (isNew && allowsNew) buttons.push(button(`New part: ${typed}`, () => choose(typed)));
      dialog.querySelector(".parts").replaceChildren(...buttons);
      dialog.querySelector(".hint").textContent = unlistedNote(matches);
    };

    input.value = "";
    input.placeholder = allowsNew ? "Search, or name a new part" : "Search";
    input.ariaLabel = input.placeholder;
    input.oninput = showMatches;
    showMatches();
    dialog.querySelector(".row button").onclick = () => dialog.close();
    dialog.onclose = () => resolve(null);
    dialog.showModal();
    input.blur();  // so that a touch screen's keyboard does not cover the parts
  });
}
