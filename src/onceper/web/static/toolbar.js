// The drawer lives in a shadow tree, so that neither it nor the host's page styles the other.
(() => {
  if (document.querySelector("onceper-toolbar")) return;
  const base = new URL(".", document.currentScript.src);
  const host = document.createElement("onceper-toolbar");
  const root = host.attachShadow({ mode: "open" });
  root.innerHTML = `
    <link rel="stylesheet" href="${base}toolbar.css"><link rel="stylesheet" href="${base}run_record.css">
    <div id="frame" hidden>
      <button id="open">onceper</button>
      <section id="drawer" aria-label="onceper" hidden>
        <header>
          <strong>onceper</strong>
          <button id="show-crons" data-view="crons">Crons</button>
          <button id="show-runs" data-view="runs">Runs</button>
          <button id="close" aria-label="Close">✕</button>
        </header>
        <p id="problem" role="alert"></p>
        <div id="crons"></div>
        <div id="history"><div id="runs"></div><div id="record" tabindex="-1"></div></div>
      </section>
    </div>`;
  const $ = (id) => root.getElementById(id);
  const shown = {};
  let chosen = "", latest = 0, timer, refusal = "";

  async function ask(path, options) {
    const reply = await fetch(base + path, options).catch(() => {
      throw new Error("The server does not answer.");
    });
    const text = await reply.text();
    if (!reply.ok) throw new Error(text);
    return text;
  }

  function swap(part) {
    const markup = part.innerHTML;
    if (shown[part.id] === markup) return;
    shown[part.id] = markup;
    for (const time of part.querySelectorAll("time")) {
      const at = new Date(time.dateTime), today = at.toDateString() === new Date().toDateString();
      time.textContent = at.toLocaleString([], { timeStyle: "long", dateStyle: today ? undefined : "medium" });
    }
    const focused = root.activeElement?.id;
    $(part.id).replaceChildren(...part.childNodes);
    if (focused) $(focused)?.focus({ preventScroll: true });
  }

  async function refresh() {
    clearTimeout(timer);
    const mine = ++latest, answer = document.createElement("template");
    let problem = "";
    await ask(`panel?run=${chosen}`).then((text) => (answer.innerHTML = text), (error) => (problem = error.message));
    if (mine !== latest) return;
    [...answer.content.children].forEach(swap);
    $("problem").textContent = problem || refusal;
    if (!$("drawer").hidden) timer = setTimeout(refresh, root.querySelector(".rr-running") ? 400 : 2000);
  }

  function show(view) {
    $("crons").hidden = view !== "crons";
    $("history").hidden = view !== "runs";
    for (const tab of root.querySelectorAll("[data-view]")) tab.ariaPressed = tab.dataset.view === view;
  }

  function toggle(open) {
    $("drawer").hidden = !open;
    $("open").hidden = open;
    $(open ? "close" : "open").focus();
  }

  root.addEventListener("click", async (event) => {
    const button = event.target.closest("button");
    if (!button || event.detail > 1) return; // the second click of a double click may land on another button
    const { view, run, cron } = button.dataset;
    refusal = "";
    if (button.id === "open" || button.id === "close") toggle(button.id === "open");
    if (view) show(view);
    if (run) chosen = run;
    if (cron) {
      button.disabled = true;
      try {
        chosen = await ask(`run?cron=${cron}`, { method: "POST", headers: { "X-Onceper-Toolbar": "1" } });
        await refresh();
        show("runs");
        $("record").focus();
      } catch (error) {
        refusal = error.message;
      }
      button.disabled = false;
    }
    if (run || cron) $("record").scrollTop = 0;
    refresh();
  });
  root.addEventListener("keydown", (event) => event.key === "Escape" && toggle(false));
  root.querySelector("link").addEventListener("load", () => ($("frame").hidden = false));

  show("crons");
  document.documentElement.append(host); // a transform on <body> would move the drawer with it
})();
