import { $, count, element, pictureOf, refresh, request, show, state, upload, whenPicked, work } from "./page.js";

const KEYS = 9;
let offered = [];
let deciding = false;

function addPhotos(files, fields, title) {
  const refused = [];
  work(title, async (progress) => {
    await upload("photos", files, fields, 10, progress, (result) => refused.push(...result.refused));
    await refresh();
    await offerNext();
    const names = refused.slice(0, 5).map(({ name, reason }) => `${name} (${reason})`);
    if (refused.length) show("failure", `${count(refused.length, "photo")} could not be used: ${names.join(", ")}. The others are kept.`);
  });
}

function classRow({ name, photos, tested, right }) {
  const figures = photos ? count(photos, "photo") + (tested ? `; ${right} of ${tested} right when left out` : "") : "Needs photos";
  const add = () => whenPicked($("files"), (files) => addPhotos(files, { label: name }, `Learning ${name}`));
  return element(
    "li", { className: "row" },
    element("div", {}, element("b", {}, name), element("span", { className: "hint" }, figures)),
    element("button", { className: "narrow", onclick: add, ariaLabel: `Add photos of ${name}` }, "Add photos"),
  );
}

function classButton({ name }, index) {
  return element("button", { onclick: () => decide("label", { label: name }) }, `${name} `, index < KEYS && element("kbd", {}, `${index + 1}`));
}

// The button that had the focus keeps it when its list is drawn again.
function redraw(list, nodes) {
  const focused = [...list.querySelectorAll("button")].indexOf(document.activeElement);
  list.replaceChildren(...nodes);
  list.querySelectorAll("button")[focused]?.focus({ preventScroll: true });
}

function drawState() {
  $("accuracy").textContent = state.accuracy;
  $("notes").replaceChildren(...state.notes.map((note) => element("li", {}, note)));
  redraw($("classes"), state.classes.map(classRow));
  redraw($("offer-classes"), state.classes.length ? state.classes.map(classButton) : [element("p", {}, "Name your classes first.")]);
  $("pile").textContent = state.pile
    ? `${count(state.pile, "photo")} without a label. The most useful are offered first, so a few labels go far.`
    : "Add photos that you have not sorted, and label only the few that teach the most.";
}

export async function offerNext() {
  if (!offered.length && state.pile) offered = await request("suggestions", {});
  $("offer").hidden = !offered.length;
  if (offered.length) Object.assign($("offered"), { src: pictureOf(offered[0].id), alt: offered[0].name });
}

export function offerAgain(photos) {
  offered = [...photos.filter(({ purpose }) => purpose === "pile"), ...offered];
  return offerNext();
}

// A second tap while the first is on its way would label a photo that nobody has seen.
async function decide(action, body) {
  if (deciding || !offered.length) return;
  deciding = true;
  await work("Learning", async () => {
    await request(`photos/${offered[0].id}/${action}`, body);
    offered.shift();
    await refresh();
    await offerNext();
    if (offered.length) await $("offered").decode().catch(() => {});
  });
  deciding = false;
}

export function pressed(key) {
  const chosen = key >= "1" && state.classes[Number(key) - 1];
  if (chosen) decide("label", { label: chosen.name });
  if (key === "s") decide("skip", {});
}

document.addEventListener("state", drawState);
$("skip").onclick = () => decide("skip", {});
$("add-pile").onclick = () => whenPicked($("files"), (files) => addPhotos(files, {}, "Adding"));
$("new-class").onsubmit = (event) => {
  event.preventDefault();
  const name = $("class-name").value;
  $("class-name").value = "";
  work("Adding the class", async () => {
    await request("classes", { name });
    await refresh();
  });
};
