// The form for a new task, a new rule, or an edit of a rule.
import { $, oneAtATime } from "./live.js";
import { post } from "./server.js";

const form = $("#task form");
const { title, column_id: column, repeat, zone } = form.elements;
let edited; // the rule, if the form is open for one

function values() {
  const data = new FormData(form);
  return { ...Object.fromEntries(data), people: data.getAll("people"), weekdays: data.getAll("weekdays") };
}

// The URL and the body that save the form.
export function taskRequest() {
  const template = values();
  if (repeat.value === "never") return ["/tasks", template];
  const recurrence = repeat.value === "keep" ? null : template;
  return [edited ? `/rules/${edited.id}` : "/rules", { template, recurrence }];
}

const preview = oneAtATime(async () => {
  const element = $("#preview");
  if (element.hidden) return element.replaceChildren();
  try {
    element.innerHTML = await post("/preview", values());
  } catch (error) {
    element.replaceChildren(Object.assign(document.createElement("p"), { className: "error", textContent: error.message }));
  }
});

function showFields() {
  for (const part of form.querySelectorAll("[data-for]")) {
    part.hidden = !part.dataset.for.split(" ").includes(repeat.value);
    for (const input of part.querySelectorAll("input, textarea")) input.disabled = part.hidden;
  }
  preview();
}

// If the chosen column is gone, none is chosen, and the form asks for one.
function listColumns(chosen) {
  const columns = [...document.querySelectorAll(".column")];
  column.replaceChildren(...columns.map((one) => new Option(one.querySelector("h2").textContent, one.dataset.id)));
  if (chosen !== undefined) column.value = chosen;
}

function offerRepeat(value, isOffered) {
  Object.assign(repeat.querySelector(`[value=${value}]`), { hidden: !isOffered, disabled: !isOffered });
}

export function prepareTaskForm(rule) {
  edited = rule;
  $("#task-heading").textContent = rule ? "Edit recurring task" : "New task";
  form.querySelector(".primary").textContent = rule ? "Save" : "Create";
  offerRepeat("never", !rule);
  offerRepeat("keep", rule);
  repeat.value = rule ? "keep" : "never";
  zone.value = rule?.zone ?? Intl.DateTimeFormat().resolvedOptions().timeZone;
  listColumns(rule?.task.column_id);
  if (rule) {
    title.value = rule.task.title;
    for (const box of form.elements.people) box.checked = rule.task.people.includes(box.value);
    $("#kept").textContent = `${rule.when} · ${rule.zone}`;
  }
  showFields();
}

form.addEventListener("input", showFields);
$("#columns").addEventListener("shown", () => listColumns(column.value));
