// The server renders and escapes all HTML. This file fetches it, and posts the changes.
const $ = (selector) => document.querySelector(selector);

async function call(url, body) {
  const headers = { "Content-Type": "application/json", "X-Board": "1" };
  const response = await fetch(url, body && { method: "POST", headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(await response.text());
  return response.text();
}

// Keeps an element up to date: one request at a time, and one more if something changed meanwhile.
function view(element, load) {
  let shown, stale, busy;
  return async () => {
    stale = true;
    if (busy) return;
    busy = true;
    while (stale) {
      stale = false;
      const html = await load().catch(() => shown);
      if (html === shown) continue;
      const known = new Set([...element.querySelectorAll(".card")].map((card) => card.id));
      element.innerHTML = html;
      for (const card of element.querySelectorAll(".card")) card.classList.toggle("new", !!shown && !known.has(card.id));
      shown = html;
    }
    busy = false;
  };
}

const [columns, notifications, rules] = ["columns", "notifications", "rules"].map((id) => view($(`#${id}`), () => call(`/${id}`)));
const events = new EventSource("/events");
events.onmessage = () => {
  Object.assign($("#link"), { textContent: "Live", className: "live" });
  columns(), notifications(), rules();
};
events.onerror = () => Object.assign($("#link"), { textContent: "Reconnecting", className: "" });
setInterval(rules, 2000); // a run that fails commits nothing, so no event tells of it

const task = $("#new-task form");
const fields = (form) => {
  const data = new FormData(form);
  return { ...Object.fromEntries(data), people: data.getAll("people"), weekdays: data.getAll("weekdays") };
};
const preview = view($("#preview"), async () => (task.repeat.value === "never" ? "" : call("/preview", fields(task))));

function showFields() {
  for (const part of task.querySelectorAll("[data-for]")) {
    part.hidden = !part.dataset.for.split(" ").includes(task.repeat.value);
    for (const input of part.querySelectorAll("input, textarea")) input.disabled = part.hidden;
  }
  if (task.querySelector("[data-for] :invalid") === null) preview();
}
task.oninput = showFields;
task.zone.defaultValue = Intl.DateTimeFormat().resolvedOptions().timeZone;

function open(dialog) {
  if (dialog.id !== "webhook") dialog.querySelector("form").reset();
  dialog.querySelector("[role=alert]").textContent = "";
  const options = [...document.querySelectorAll(".column")].map((one) => new Option(one.querySelector("h2").textContent, one.dataset.id));
  task.column_id.replaceChildren(...options);
  showFields();
  dialog.showModal();
}

async function post(button, alert, url, body = {}) {
  button.disabled = true;
  alert.textContent = "";
  try {
    await call(url, body);
    button.closest("dialog")?.close();
  } catch (error) {
    alert.textContent = error.message;
  }
  button.disabled = false;
}

document.onclick = ({ target }) => {
  const data = target.dataset;
  if (data.open) open($(`#${data.open}`));
  if ("close" in data) target.closest("dialog").close();
  if (data.post && (!data.confirm || confirm(data.confirm))) post(target, $("#problem"), data.post);
};

document.onsubmit = (event) => {
  event.preventDefault();
  const form = event.target, values = fields(form);
  const send = (url, body) => post(form.querySelector(".primary"), form.querySelector("[role=alert]"), url, body);
  if (form !== task) send(form.action, values);
  else if (values.repeat === "never") send("/tasks", values);
  else send("/rules", { template: values, recurrence: values });
};
