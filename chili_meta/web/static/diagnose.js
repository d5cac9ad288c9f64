import { $, count, element, percent, pictureOf, refresh, request, state, upload, whenPicked, work } from "./page.js";

const UNSURE = {
  "ambiguous": (answer) => [
    `It may be ${answer.likely.join(" or ")}.`,
    "Take another photo, closer to the symptoms and in even light.",
  ],
  "none of the enrolled classes": () => [
    "This is unlike the classes that the model knows. It may be something new.",
    "Try another leaf. If it stays unsure, ask an expert.",
  ],
  "unlike the enrolled leaves": () => [
    "This does not look like the leaves that the model was taught with.",
    "Put one leaf in the middle of the photo, as in those.",
  ],
};
const cards = new Map();

function figure(source, caption) {
  return element("figure", {}, element("img", { src: source, alt: caption, loading: "lazy" }), element("figcaption", {}, caption));
}

function words(answer) {
  if (answer.status === "unreadable") return ["✕ Cannot be read", `This file is ${answer.reason}.`.replace("is cannot", "cannot")];
  if (answer.status === "unsure") return ["? Unsure", ...UNSURE[answer.reason](answer)];
  const confidence = answer.confidence > 0.99 ? "Over 99%" : percent(answer.confidence);
  return [`✓ ${answer.predicted}`, answer.enrolled ? "This is the label that it was given." : `${confidence} confident.`];
}

function corrections(answer) {
  const others = state.classes.filter(({ name }) => answer.status !== "ok" || name !== answer.predicted);
  const buttons = others.map(({ name }) => element("button", { onclick: () => correct(answer.id, name) }, name));
  return [
    element("p", { className: "hint" }, answer.status === "ok" ? "Wrong? Tap the right class:" : "Do you know it? Tap its class:"),
    element("div", { className: "choices" }, ...buttons),
  ];
}

function card(answer) {
  const [title, ...sentences] = words(answer);
  const node = element("article", { className: `card ${answer.status}`, tabIndex: -1 }, element("h2", {}, title));
  node.append(...sentences.map((sentence) => element("p", {}, sentence)));
  if (!answer.id) {
    node.append(element("p", { className: "hint" }, answer.path));
    return node;
  }
  const evidence = `api/photos/${answer.id}/evidence?${new URLSearchParams({ label: answer.predicted })}`;
  const caption = `${answer.status === "ok" ? "Evidence" : `What suggests ${answer.predicted}`} (red)`;
  node.append(element("div", { className: "pictures" }, figure(pictureOf(answer.id), answer.path), figure(evidence, caption)));
  if (answer.similar.length) {
    const similar = answer.similar.map(({ id, label }) => figure(pictureOf(id), label));
    node.append(element("p", { className: "hint" }, "The most alike of the taught photos:"));
    node.append(element("div", { className: "pictures similar" }, ...similar));
  }
  node.append(...corrections(answer));
  return node;
}

// At the top, or after the card `above`, or with `above` null in place of its earlier card.
function display(answer, above) {
  const key = answer.id ?? Symbol();
  const node = card(answer);
  const earlier = cards.get(key)?.node;
  if (above === null) earlier.replaceWith(node);
  else if (above?.isConnected) above.after(node);
  else $("answers").prepend(node);
  earlier?.remove();
  cards.set(key, { answer, node });
  const statuses = [...cards.values()].map((each) => each.answer.status);
  const [unsure, unreadable] = ["unsure", "unreadable"].map((status) => statuses.filter((each) => each === status).length);
  $("tally").textContent = `${count(cards.size, "photo")}: ${cards.size - unsure - unreadable} answered, ${unsure} unsure, ${unreadable} unreadable.`;
  return node;
}

let plantPhoto = null;

async function showVerdict() {
  $("verdict").hidden = !plantPhoto;
  if (!plantPhoto) return;
  const found = await request(`photos/${plantPhoto}/plant`);
  const sure = found.status === "ok";
  $("verdict").className = `panel ${found.status}`;
  $("verdict").replaceChildren(
    element("h2", {}, `${sure ? `✓ ${found.predicted}` : "? Unsure"}: plant ${found.plant}`),
    element("p", {}, `From ${count(found.photos, "photo")} of ${found.date}. `, sure ? "" : "Photograph more of its leaves."),
  );
}

function diagnose(files) {
  const fields = { plot: $("plot").value, plant: $("plant").value };
  work("Diagnosing", async (progress) => {
    let last;
    plantPhoto = null;
    await showVerdict();
    await upload("diagnose", files, fields, 2, progress, (answers) => {
      for (const answer of answers) {
        last = display(answer, last);
        if (fields.plant.trim() && answer.id) plantPhoto = answer.id;
      }
    });
    await showVerdict();
  });
}

function correct(id, label) {
  work("Learning", async () => {
    await request(`photos/${id}/label`, { label });
    await refresh();
    (await answerAgain(id)).focus({ preventScroll: true });
  });
}

export async function answerAgain(id) {
  if (!cards.has(id) || !state.ready) return null;
  const node = display(await request(`photos/${id}`), null);
  await showVerdict();
  return node;
}

export async function openDiagnose() {
  if (state.ready && !cards.size) (await request("answers")).forEach((answer) => display(answer));
}

let classNames = "";
document.addEventListener("state", () => {
  const names = JSON.stringify(state.classes.map(({ name }) => name));
  if (names !== classNames) [...cards.values()].filter(({ answer }) => answer.id).forEach(({ answer }) => display(answer, null));
  classNames = names;
});
$("take").onclick = () => whenPicked($("camera"), diagnose);
$("choose").onclick = () => whenPicked($("files"), diagnose);
