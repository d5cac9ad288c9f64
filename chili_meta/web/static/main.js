import { answerAgain, openDiagnose } from "./diagnose.js";
import { $, refresh, request, show, state, work } from "./page.js";
import { openSurvey } from "./survey.js";
import { offerAgain, offerNext, pressed } from "./teach.js";

const JOBS = { diagnose: openDiagnose, teach: offerNext, survey: openSurvey };
const POLL_MILLISECONDS = 5000; // For what other people teach.
let job = null;

function open() {
  work("Loading", async () => {
    await refresh();
    const asked = location.hash.slice(1);
    job = Object.hasOwn(JOBS, asked) ? asked : state.ready ? "diagnose" : "teach";
    for (const name of Object.keys(JOBS)) {
      $(`${name}-tab`).hidden = name !== job;
      document.querySelector(`nav a[href="#${name}"]`).ariaCurrent = name === job ? "page" : null;
    }
    await JOBS[job]();
  });
}

function undo() {
  work("Undoing", async () => {
    const restored = await request("undo", {});
    await refresh();
    await offerAgain(restored);
    for (const { id } of restored) await answerAgain(id);
  });
}

document.addEventListener("state", () => {
  for (const node of document.querySelectorAll(".with-model")) node.hidden = !state.ready;
  for (const node of document.querySelectorAll(".needs-model")) node.hidden = state.ready;
  Object.assign($("synthetic"), { hidden: !state.synthetic, textContent: `This model learned from ${state.synthetic}` });
  show("undo", state.undo && `Saved: ${state.undo}`);
});
document.addEventListener("keydown", (event) => {
  if (event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  const key = event.key.toLowerCase();
  if (key === "u" && state.undo) undo();
  else if (job === "teach") pressed(key);
});
$("undo").lastElementChild.onclick = undo;
$("failure").lastElementChild.onclick = () => show("failure", null);
addEventListener("hashchange", open);
setInterval(() => document.hidden || refresh().catch(() => {}), POLL_MILLISECONDS);
open();
