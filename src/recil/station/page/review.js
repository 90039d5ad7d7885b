// The screen with the photos that wait for review, and the controls that label many at once.

import {
  button, counted, element, find, get, hint, label, partPicture, pickPart, picture, query, row,
} from "./common.js";

const TITLES = {
  spot_check: (group) => `Spot check: the station said ${group.likely}`,
  alike: (group) => (group.likely ? `Similar photos, maybe ${group.likely}` : "Similar photos of an unknown part"),
  others: () => "Other photos",
  misfiled: (group) => `Filed as ${group.filed_as}, but they look like ${group.likely}`,
};

function photoTile(name) {
  return element("button", { ariaLabel: "photo" }, picture(`photo?${query({ name })}`));
}

/** Returns the buttons for a group. Each calls `labelAs` with a class, or with null to set photos aside. */
function labelButtons(group, labelAs) {
  const pickAndLabel = async () => {
    const name = await pickPart();
    if (name !== null) await labelAs(name);
  };
  const isMisfiled = group.kind === "misfiled";

  const buttons = [];
  if (group.likely) buttons.push(button(`These are ${group.likely}`, () => labelAs(group.likely), "main"));
  if (isMisfiled) buttons.push(button(`Keep as ${group.filed_as}`, () => labelAs(group.filed_as)));
  if (group.likely || group.filed_as) buttons.push(button("Another part…", pickAndLabel));
  else buttons.push(button("Name the part…", pickAndLabel, "main"));
  if (!isMisfiled) buttons.push(button(group.filed_as ? "Remove" : "Discard", () => labelAs(null)));
  return buttons;
}

/** Returns a group's photos, which a tap selects, with the buttons that label the selected ones. */
export function labellingControls(group, onEmpty) {
  const tiles = new Map(group.photos.map((name) => [name, photoTile(name)]));
  const selectionNote = element("p", { className: "hint" });
  const actions = labelButtons(group, labelSelected);
  const selectAllButton = button("", () => select(selected().length ? [] : [...tiles.keys()]));

  function selected() {
    return [...tiles.keys()].filter((name) => tiles.get(name).ariaPressed === "true");
  }

  function select(names) {
    tiles.forEach((tile, name) => { tile.ariaPressed = String(names.includes(name)); });
    actions.forEach((action) => { action.disabled = !names.length; });
    selectAllButton.textContent = names.length ? "Select none" : "Select all";
    selectionNote.textContent = `${names.length} of ${counted(tiles.size, "photo")} selected. Tap a photo to change that.`;
  }

  function toggle(name) {
    const names = selected();
    if (names.includes(name)) select(names.filter((other) => other !== name));
    else select([...names, name]);
  }

  async function labelSelected(className) {
    const photos = selected();
    await label(photos, className);
    for (const photo of photos) {
      tiles.get(photo).remove();
      tiles.delete(photo);
    }
    if (tiles.size) select([]);
    else onEmpty();
  }

  tiles.forEach((tile, name) => { tile.onclick = () => toggle(name); });
  const startsSelected = ["spot_check", "alike"].includes(group.kind) || group.photos.length === 1;
  select(startsSelected ? group.photos : []);
  return [
    element("div", { className: "photos" }, [...tiles.values()]),
    selectionNote,
    row(actions, selectAllButton),
  ];
}

function groupCard(group) {
  const title = element("h2", {}, TITLES[group.kind](group));
  const header = element("header", {}, group.likely && partPicture(group.likely, false), title);
  const removeCard = () => {
    card.remove();
    if (!find("#groups").children.length) return showReview();
  };
  const card = element("div", { className: "card" }, header, labellingControls(group, removeCard));
  return card;
}

export async function showReview() {
  const container = find("#groups");
  container.replaceChildren(hint("Sorting the photos…"));
  const groups = await get("review");
  if (groups.length) container.replaceChildren(...groups.map(groupCard));
  else container.replaceChildren(hint("No photo is waiting."));
}
