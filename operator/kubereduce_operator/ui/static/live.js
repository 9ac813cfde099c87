// Fetches the page again and patches what changed, which keeps focus, selection, typing and open failures.

const PAUSE_MS = 1000;
const TIMEOUT_MS = 10000;

const main = document.querySelector("main");
const feed = document.getElementById("feed");
const state = document.getElementById("feed-state");
const pause = document.getElementById("pause");
let paused = false;

const idOf = (node) => node.id ?? "";

function patchAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue; // the reader decides what is open
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  patchAttributes(shown, fresh);
  let next = shown.firstChild;
  for (const child of [...fresh.childNodes]) {
    const namesake = idOf(child) && document.getElementById(idOf(child));
    if (namesake?.parentNode === shown) {
      while (next && next !== namesake && !idOf(next)) next = discard(next);
      if (next !== namesake) next = shown.insertBefore(namesake, next);
    }
    if (next?.nodeName === child.nodeName && idOf(next) === idOf(child)) {
      patch(next, child);
      next = next.nextSibling;
    } else {
      shown.insertBefore(child, next);
    }
  }
  while (next) next = discard(next);
}

function discard(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function show(text) {
  feed.hidden = !("live" in main.dataset);
  feed.dataset.state = text;
  if (state.textContent !== text) state.textContent = text;
}

async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (paused) return;
    patch(main, fresh.querySelector("main"));
    document.title = fresh.title;
    show("Live");
  } catch {
    if (!paused) show("Reconnecting");
  }
}

pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
  show(paused ? "Paused" : "Live");
});

main.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  await navigator.clipboard.writeText(target.previousElementSibling.textContent);
  target.textContent = "Copied";
});

async function follow() {
  show("Live");
  while ("live" in main.dataset) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    if (!paused && !document.hidden) await refresh();
  }
}

follow();
