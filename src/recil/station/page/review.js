// The screen with the photos that wait for review, and the controls that label many at once.

import {
  NONE_OF_OURS, button, counted, element, find, get, hint, label, partButton, partName, photoTile, row,
} from "./common.js";
import { pickPart } from "./picker.js";

const TITLES = {
  spot_check: (group) => `Spot check: the station said ${group.likely}`,
  alike: (group) => (group.likely ? "Similar photos" : "Similar photos of an unknown part"),
  others: () => "Other photos",
  misfiled: (group) => `Filed as ${group.filed_as}, but they look like ${group.likely}`,
};

/** Returns the buttons that name no suggested part. Each calls `labelAs` with a label, or with null to set photos aside. */
function labelButtons(group, labelAs) {
  const pickAndLabel = async () => {
    const name = await pickPart();
    if (name !== null) await labelAs(name);
  };
  const isFromTheLine = !group.filed_as;
  const isMisfiled = group.kind === "misfiled";
  const hasSuggestion = group.likely || group.filed_as;
  return [
    isMisfiled && button(partName(`Keep as ${group.filed_as}`), () => labelAs(group.filed_as)),
    button(hasSuggestion ? "Another part…" : "Name the part…", pickAndLabel),
    isFromTheLine && button("None of our parts", () => labelAs(NONE_OF_OURS)),
    !isMisfiled && button(isFromTheLine ? "Cannot tell" : "Remove", () => labelAs(null)),
  ].filter(Boolean);
}

/**
 * Returns a group's photos, which a tap selects, with the buttons that label the selected ones.
 * None starts selected: the model has doubted them, or is itself being checked.
 */
export function labellingControls(group, onEmpty) {
  const tiles = new Map(group.photos.map((name) => [name, photoTile(name, "photo", () => toggle(name))]));
  const selected = new Set();
  const selectionNote = element("p", { className: "hint" });
  const selectAllButton = button("", () => select(selected.size ? [] : [...tiles.keys()]));

  const suggested = group.candidates.length ? group.candidates : [group.likely].filter(Boolean);
  const suggestions = suggested.map((name) => partButton(name, () => labelSelected(name)));
  const others = labelButtons(group, labelSelected);

  function select(names) {
    selected.clear();
    names.forEach((name) => selected.add(name));
    tiles.forEach((tile, name) => { tile.firstChild.ariaPressed = String(selected.has(name)); });
    [...suggestions, ...others].forEach((action) => { action.disabled = !selected.size; });
    selectAllButton.textContent = selected.size ? "Select none" : "Select all";
    selectionNote.textContent = selected.size
      ? `${selected.size} of ${counted(tiles.size, "photo")} selected. Now tap what they show.`
      : "Tap the photos that show one and the same part.";
  }

  function toggle(name) {
    select(selected.has(name) ? [...selected].filter((other) => other !== name) : [...selected, name]);
  }

  async function labelSelected(name) {
    const photos = [...selected];
    await label(photos, name);
    for (const photo of photos) {
      tiles.get(photo).remove();
      tiles.delete(photo);
    }
    if (tiles.size) select([]);
    else onEmpty();
  }

  select([]);
  return [
    element("div", { className: "photos" }, [...tiles.values()]),
    element("div", { className: "selection" }, selectionNote, selectAllButton),
    element("div", { className: "choices" }, suggestions.length > 0 && element("div", { className: "parts" }, suggestions), row(others)),
  ];
}

function groupCard(group) {
  const title = element("h2", {}, partName(TITLES[group.kind](group)));
  const removeCard = () => {
    card.remove();
    if (!find("#groups").children.length) return showReview();
  };
  const card = element("div", { className: "card" }, title, labellingControls(group, removeCard));
  return card;
}

export async function showReview() {
  const container = find("#groups");
  container.replaceChildren(hint("Sorting the photos…"));
  const groups = await get("review");
  if (groups.length) container.replaceChildren(...groups.map(groupCard));
  else container.replaceChildren(hint("No photo is waiting."));
}
