// Requests to the board. An error's message is fit to show.
const PATIENCE_MS = 10_000;

export class NoAnswer extends Error {}

export async function call(url, options = {}) {
  let response, text;
  try {
    response = await fetch(url, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) });
    text = await response.text();
  } catch {
    throw new NoAnswer("The board did not answer.");
  }
  if (response.ok) return text;
  // The board words its own errors, in plain text. Any other is a crash, or a proxy's page.
  const isWorded = response.status !== 500 && response.headers.get("Content-Type")?.startsWith("text/plain");
  if (isWorded && response.status < 500) throw new Error(text);
  throw new NoAnswer(isWorded ? text : "The board did not answer.");
}

export function post(url, body, headers = {}) {
  headers = { "Content-Type": "application/json", "X-Board": "1", ...headers };
  return call(url, { method: "POST", headers, body: JSON.stringify(body) });
}

// A change that got no answer may have happened. Its key is kept, so that asking for it again makes it happen once.
const unanswered = new Map();

export async function change(url, body) {
  const request = url + JSON.stringify(body);
  if (!unanswered.has(request)) unanswered.set(request, newKey());
  try {
    await post(url, body, { "Idempotency-Key": unanswered.get(request) });
  } catch (error) {
    if (error instanceof NoAnswer) error.message += " Try again: nothing will be done twice.";
    else unanswered.delete(request);
    throw error;
  }
  unanswered.delete(request);
}

// crypto.randomUUID is missing from pages that come over plain HTTP.
function newKey() {
  const bytes = [...crypto.getRandomValues(new Uint8Array(16))];
  return bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");
}
