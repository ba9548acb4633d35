// Keeps the page up to date by fetching it again and changing only what differs. Every page works without this.

const EVERY_MS = 2000;
const toggle = document.getElementById("live");
const stale = document.getElementById("stale");
const AIMING_MS = 1500;
const PLACE = "onceper place";
let live = true;
let movedAt = -Infinity;

const keyOf = (node) => node.dataset?.key;
const kind = (node) => `${node.nodeName} ${keyOf(node) ?? ""}`;
const isSelected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);
const inUse = (node) =>
  isSelected(node) || Boolean(node.querySelector(":checked, :focus-visible, button:hover, .button:hover"));

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data && !isSelected(old)) old.data = fresh.data;
    return;
  }
  // The second click of a double click must carry the value of the first.
  if (old.matches("input[name=once]")) return;
  // A field's attributes are its defaults, so what was typed or ticked stays.
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (old.matches("tbody") && inUse(old)) morphInPlace(old, fresh);
  else morphChildren(old, fresh);
}

// While rows are ticked, focused or about to be clicked, none comes, goes or moves.
function morphInPlace(old, fresh) {
  const rows = new Map([...fresh.children].map((row) => [keyOf(row), row]));
  for (const row of old.children) {
    if (!keyOf(row)) continue;
    if (rows.has(keyOf(row))) morph(row, rows.get(keyOf(row)));
    else row.classList.add("gone");
  }
}

function morphChildren(old, fresh) {
  // White space goes with the element after it, so that no element has to move for it and lose its selection.
  const place = (node) =>
    node.data?.trim() === "" && node.nextSibling ? `before ${kind(node.nextSibling)}` : kind(node);
  const unused = Map.groupBy(old.childNodes, place);
  const wanted = [...fresh.childNodes].map((node) => {
    const match = unused.get(place(node))?.shift();
    if (match) morph(match, node);
    return match ?? node;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}

// While the pointer has just come to a button, nothing above that button may grow or shrink either.
const isAiming = () =>
  performance.now() - movedAt < AIMING_MS && Boolean(document.querySelector("main :is(button, .button):hover"));

async function refresh() {
  const headers = { Accept: "text/html", "X-Onceper-Live": "1" };
  const reply = await fetch(location.href, { headers, signal: AbortSignal.timeout(30000) });
  if (!reply.ok) throw new Error(reply.status === 401 ? "log in again" : `the server answered ${reply.status}`);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (!page.getElementById("sections")) throw new Error("reload the page");
  if (!live || isAiming()) return;
  const focused = document.activeElement;
  for (const id of ["sections", "paused", "main"]) morphChildren(document.getElementById(id), page.getElementById(id));
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
  document.title = page.title;
  countSelected();
}

async function follow() {
  let took = 0;
  let updated = new Date();
  for (;;) {
    // A page that is slow to make is asked for less often.
    await new Promise((resolve) => setTimeout(resolve, Math.min(30000, Math.max(EVERY_MS, 10 * took))));
    if (!live || document.hidden) continue;
    const began = performance.now();
    try {
      await refresh();
      updated = new Date();
      stale.hidden = true;
    } catch (error) {
      const why = error.name === "Error" ? error.message : "the server does not answer";
      stale.textContent = `Not updated since ${updated.toLocaleTimeString()}: ${why}.`;
      stale.hidden = false;
    }
    took = performance.now() - began;
  }
}

function countSelected() {
  const label = document.querySelector("[data-selected]");
  if (label) label.textContent = document.querySelectorAll("tbody :checked").length;
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-all]")) {
    for (const box of document.querySelectorAll("tbody [type=checkbox]")) box.checked = target.checked;
  }
  countSelected();
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("main [type=search]") ?? document.querySelector("[type=search]");
  if (event.key === "/" && search && !event.target.matches("input:not([type=checkbox]), select")) {
    event.preventDefault();
    search.focus();
  }
});

addEventListener("pageshow", countSelected);
addEventListener("pointermove", () => (movedAt = performance.now()));

// By the second click of a double click, another page and another button may be under the pointer.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button, a")) event.preventDefault();
});

// An action loads the page anew, which then opens where it was left, and not at its top.
document.addEventListener("submit", ({ target }) => {
  if (target.method === "post") sessionStorage.setItem(PLACE, JSON.stringify([location.pathname, scrollY]));
});
const [path, top] = JSON.parse(sessionStorage.getItem(PLACE) ?? "[]");
sessionStorage.removeItem(PLACE);
if (path === location.pathname) scrollTo({ top });

const close = document.querySelector("[data-close]");
if (close) {
  close.hidden = false;
  close.addEventListener("click", () => close.parentElement.remove());
}

if (toggle) {
  toggle.hidden = false;
  toggle.addEventListener("click", () => {
    live = !live;
    toggle.textContent = live ? "Live" : "Not updating";
    toggle.classList.toggle("off", !live);
  });
  follow();
}
