// The buttons and the dialogs.
import { $, refresh, showMore, stayLive } from "./live.js";
import { call, change } from "./server.js";
import { prepareTaskForm, taskRequest } from "./task-form.js";

const PROBLEM_MS = 10_000;
let problemTimer;

function showProblem(text) {
  $("#problem").textContent = text;
  clearTimeout(problemTimer);
  problemTimer = setTimeout(() => ($("#problem").textContent = ""), PROBLEM_MS);
}

// Another tab may have changed the address, so it is read each time.
async function prepareWebhookForm(form) {
  const stored = new DOMParser().parseFromString(await call("/webhook"), "text/html").querySelector(".outcome");
  form.elements.url.value = stored?.dataset.url ?? "";
  $("#outcome").replaceChildren(stored ?? "");
}

async function open(dialog, rule) {
  const form = dialog.querySelector("form");
  form.reset();
  form.querySelector("[role=alert]").textContent = "";
  if (dialog.id === "task") prepareTaskForm(rule && JSON.parse(rule));
  if (dialog.id === "set-webhook") await prepareWebhookForm(form);
  dialog.showModal();
}

async function press(button, url, body = {}) {
  button.disabled = true;
  try {
    await change(url, body);
  } finally {
    button.disabled = false;
    refresh();
  }
}

// The second click of a double click lands on whatever the first one put under the pointer.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.matches("button")) {
    event.preventDefault();
    event.stopPropagation();
  }
}, { capture: true });

document.onclick = async ({ target }) => {
  if (!target.matches("button")) return;
  const data = target.dataset;
  showProblem("");
  try {
    if ("close" in data) target.closest("dialog").close();
    if (data.more) showMore(data.more);
    if (data.open) await open($(`#${data.open}`), data.rule);
    if (data.post && (!data.confirm || confirm(data.confirm))) await press(target, data.post);
  } catch (error) {
    showProblem(error.message);
  }
};

document.onsubmit = async (event) => {
  event.preventDefault();
  const form = event.target;
  const dialog = form.closest("dialog");
  const alert = form.querySelector("[role=alert]");
  const request = dialog.id === "task" ? taskRequest() : [form.action, Object.fromEntries(new FormData(form))];
  alert.textContent = "";
  try {
    await press(form.querySelector(".primary"), ...request);
    dialog.close();
  } catch (error) {
    if (!dialog.open) return showProblem(error.message);
    alert.textContent = error.message;
    alert.scrollIntoView({ block: "center" });
  }
};

document.oninput = ({ target }) => (target.form.querySelector("[role=alert]").textContent = "");

stayLive();
