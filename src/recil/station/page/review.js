// The screen with the photos that wait for a person, and the cards that label many at once.

import { button, counted, element, find, get, label, partPicture, pickPart, picture, query } from "./common.js";

const TITLES = {
  spot_check: (group) => `Spot check: the station said ${group.likely}`,
  alike: (group) => (group.likely ? `Similar photos, maybe ${group.likely}` : "Similar photos of an unknown part"),
  others: () => "Other photos",
  misfiled: (group) => `Filed as ${group.filed_as}, but they look like ${group.likely}`,
};

/** Returns a group's photos, which a tap selects, with the buttons that label the selected ones. */
export function labelling(group, whenEmpty) {
  const startsSelected = ["spot_check", "alike"].includes(group.kind) || group.photos.length === 1;
  const tiles = new Map(group.photos.map((name) => [name, element("button", { ariaLabel: "photo" }, picture(`photo?${query({ name })}`))]));
  const selected = () => [...tiles.keys()].filter((name) => tiles.get(name).ariaPressed === "true");
  const note = element("p", { className: "hint" });

  const give = async (name) => {
    const photos = selected();
    await label(photos, name);
    for (const photo of photos) {
      tiles.get(photo).remove();
      tiles.delete(photo);
    }
    if (tiles.size) select([]);
    else whenEmpty();
  };
  const pick = async () => {
    const name = await pickPart();
    if (name !== null) await give(name);
  };
  const isMisfiled = group.kind === "misfiled";
  const actions = [
    group.likely && button(`These are ${group.likely}`, () => give(group.likely), "main"),
    isMisfiled && button(`Keep as ${group.filed_as}`, () => give(group.filed_as)),
    button(group.likely || group.filed_as ? "Another part…" : "Name the part…", pick, group.likely || group.filed_as ? "" : "main"),
    !isMisfiled && button(group.filed_as ? "Remove" : "Discard", () => give(null)),
  ].filter(Boolean);
  const all = button("", () => select(selected().length ? [] : [...tiles.keys()]));

  function select(names) {
    tiles.forEach((tile, name) => { tile.ariaPressed = String(names.includes(name)); });
    actions.forEach((action) => { action.disabled = !names.length; });
    all.textContent = names.length ? "Select none" : "Select all";
    note.textContent = `${names.length} of ${counted(tiles.size, "photo")} selected. Tap a photo to change that.`;
  }
  tiles.forEach((tile, name) => {
    tile.onclick = () => select(tile.ariaPressed === "true" ? selected().filter((one) => one !== name) : [...selected(), name]);
  });
  select(startsSelected ? group.photos : []);
  return [element("div", { className: "photos" }, [...tiles.values()]), note, element("div", { className: "row" }, actions, all)];
}

export async function showReview() {
  const place = find("#groups"), say = (text) => place.replaceChildren(element("p", { className: "hint" }, text));
  say("Sorting the photos…");
  const cards = (await get("review")).map((group) => {
    const title = element("header", {}, group.likely && partPicture(group.likely, false), element("h2", {}, TITLES[group.kind](group)));
    const card = element("div", { className: "card" }, title, labelling(group, () => {
      card.remove();
      if (!place.children.length) return showReview();
    }));
    return card;
  });
  if (cards.length) place.replaceChildren(...cards);
  else say("No photo is waiting.");
}
