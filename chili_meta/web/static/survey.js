import { $, count, element, percent, request, state } from "./page.js";

function bar({ share, low, high }) {
  const filled = element("span", { className: "share" });
  const interval = element("span", { className: "interval" });
  filled.style.width = percent(share);
  Object.assign(interval.style, { left: percent(low), width: percent(high - low) });
  return element("div", { className: "bar", ariaHidden: "true" }, filled, interval);
}

function classRows(row) {
  const cells = [`${row.plants}`, percent(row.share), `${Math.round(100 * row.low)} to ${percent(row.high)}`];
  return [
    element("tr", {}, element("th", { scope: "row" }, row.class), ...cells.map((cell) => element("td", {}, cell))),
    element("tr", {}, element("td", { colSpan: 4 }, bar(row))),
  ];
}

function plotCard(rows) {
  const { plot, date, answered, unsure, share } = rows[0];
  const headings = ["Class", "Sure", "Share", "Interval"].map((text) => element("th", { scope: "col" }, text));
  return element(
    "article", { className: "card" },
    element("h2", {}, `${plot || "No plot"}, ${date}`),
    element("p", {}, `${count(answered + unsure, "plant")}: ${answered} sure and ${unsure} unsure.`),
    share === null
      ? element("p", {}, "No plant was recognised as a taught class, so there are no shares.")
      : element("table", {}, element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...rows.flatMap(classRows))),
  );
}

export async function openSurvey() {
  const plots = new Map();
  for (const row of state.ready ? await request("survey") : []) {
    const key = JSON.stringify([row.plot, row.date]);
    plots.set(key, [...(plots.get(key) ?? []), row]);
  }
  $("plots").replaceChildren(...[...plots.values()].map(plotCard));
  $("survey-file").hidden = !plots.size;
  $("survey-note").textContent = plots.size
    ? "Each class's estimated share of all plants, including the unsure ones. The 95% interval is wider where few plants were seen or many are unsure."
    : "Nothing is surveyed yet. Under Diagnose, type a plot and photograph its plants.";
}
