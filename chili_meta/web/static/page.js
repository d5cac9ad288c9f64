// What the three jobs share: elements, requests, the model's state, and the bars at the foot of the page.

export const $ = (id) => document.getElementById(id);
export const percent = (share) => `${Math.round(100 * share)}%`;
export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const pictureOf = (id) => `api/photos/${id}/picture`;

// Strings become text nodes, so that a name can never become markup.
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

localStorage.client ||= crypto.getRandomValues(new Uint32Array(2)).join("-");

export async function request(path, body) {
  const options = { headers: { "X-Client": localStorage.client } };
  if (body instanceof FormData) {
    Object.assign(options, { method: "POST", body });
  } else if (body) {
    Object.assign(options, { method: "POST", body: JSON.stringify(body) });
    options.headers["Content-Type"] = "application/json";
  }
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The laptop does not answer. Check the Wi-Fi and that chili-meta is running, then try again.");
  });
  const content = await response.json().catch(() => null);
  if (!response.ok) {
    throw new Error(typeof content?.detail === "string" ? content.detail : `The laptop failed (${response.status}).`);
  }
  return content;
}

export function show(bar, text) {
  $(bar).hidden = !text;
  $(bar).firstElementChild.textContent = text ?? "";
}

const running = new Set();

// Shows the busy bar while `job` runs, and its error if it fails. The job is given a function to report progress to.
export async function work(title, job) {
  const task = { title };
  const draw = () => {
    const last = [...running].at(-1);
    show("busy", last && (last.total > 1 ? `${last.title}: ${last.done} of ${last.total}` : `${last.title}…`));
    const progress = $("busy").lastElementChild;
    if (last?.total > 1) progress.value = last.done / last.total;
    else progress.removeAttribute("value");
  };
  running.add(task);
  show("failure", null);
  draw();
  try {
    await job((done, total) => draw(Object.assign(task, { done, total })));
  } catch (error) {
    show("failure", `Failed: ${error.message}`);
  } finally {
    running.delete(task);
    draw();
  }
}

export function whenPicked(input, job) {
  input.onchange = () => {
    const files = [...input.files];
    input.value = "";
    if (files.length) job(files);
  };
  input.click();
}

// A few at a time, so that a weak connection loses little and the first answers come early.
export async function upload(path, files, fields, size, progress, received) {
  for (let start = 0; start < files.length; start += size) {
    progress(start, files.length);
    const form = new FormData();
    for (const file of files.slice(start, start + size)) form.append("photos", file);
    for (const [name, value] of Object.entries(fields)) form.append(name, value);
    try {
      received(await request(path, form));
    } catch (error) {
      throw new Error(`${error.message} ${count(files.length - start, "photo")} did not arrive.`);
    }
  }
}

export const state = { ready: false, classes: [], notes: [], pile: 0 };

export async function refresh() {
  const fresh = await request("state");
  if (Object.entries(fresh).some(([name, value]) => JSON.stringify(value) !== JSON.stringify(state[name]))) {
    Object.assign(state, fresh);
    document.dispatchEvent(new Event("state"));
  }
}
