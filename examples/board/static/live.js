// Keeps the page up to date. The server renders and escapes all HTML.
import { call } from "./server.js";

const POLL_MS = 3000;
const RECONNECT_MS = 2000;
const PARTS = ["columns", "rules", "webhook", "notifications"];

export const $ = (selector) => document.querySelector(selector);

// Makes a function that runs `work`, one run at a time, and once more if it was called meanwhile.
export function oneAtATime(work) {
  let isAsked, isBusy;
  return async () => {
    isAsked = true;
    if (isBusy) return;
    isBusy = true;
    while (isAsked) {
      isAsked = false;
      await work();
    }
    isBusy = false;
  };
}

const pages = { columns: 1, notifications: 1 };
const shown = {};
let readAt;

function show(part, html) {
  if (html === shown[part]) return;
  const element = $(`#${part}`);
  const cards = () => [...element.querySelectorAll(".card")];
  const known = new Set(cards().map((card) => card.id));
  const focused = element.contains(document.activeElement) && document.activeElement.dataset.post;
  element.innerHTML = html;
  if (part in shown) for (const card of cards()) card.classList.toggle("new", !known.has(card.id));
  if (focused) element.querySelector(`[data-post="${focused}"]`)?.focus({ preventScroll: true });
  shown[part] = html;
  element.dispatchEvent(new Event("shown"));
}

async function read(part) {
  show(part, await call(part in pages ? `/${part}?pages=${pages[part]}` : `/${part}`));
}

function say(element, text) {
  if (element.textContent !== text) element.textContent = text; // A screen reader would say it again.
}

export const refresh = oneAtATime(async () => {
  const failure = (await Promise.allSettled(PARTS.map(read))).find((result) => result.reason)?.reason;
  if (!failure) readAt = new Date();
  const age = readAt ? ` This is how it stood at ${readAt.toLocaleTimeString()}.` : "";
  $("#link").classList.toggle("live", !failure);
  say($("#link"), failure ? "Out of date" : "Live");
  say($("#stale"), failure ? `${failure.message}${age} The page keeps trying.` : "");
});

export function showMore(part) {
  pages[part] += 1;
  refresh();
}

function refreshIfSeen() {
  if (!document.hidden) refresh();
}

const otherTabs = new BroadcastChannel("board");

function listen() {
  const events = new EventSource("/events");
  events.onmessage = () => {
    otherTabs.postMessage("changed");
    refreshIfSeen();
  };
  // By itself, EventSource gives up for good at an error status, such as a proxy's 502.
  events.onerror = () => {
    events.close();
    refreshIfSeen();
    setTimeout(listen, RECONNECT_MS);
  };
}

export function stayLive() {
  // A browser opens six connections to a site at most, so one tab listens and tells the others. It holds the lock until
  // it closes. Over plain HTTP, except to localhost, there are no locks, and the page only polls.
  navigator.locks?.request("board-events", () => new Promise(listen));
  otherTabs.onmessage = refreshIfSeen;
  // Events are best effort, and none tells of a run or a webhook that failed.
  setInterval(refreshIfSeen, POLL_MS);
  document.onvisibilitychange = refreshIfSeen;
  refresh();
}
