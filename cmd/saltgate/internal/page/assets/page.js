// The page works without this. It only fetches the page again, on a timer and as you
// type, and changes the nodes that differ. The others stay, and so do focus and selection.
"use strict";

const every = 4000;
let timer, pending;

// A row has a key, so it keeps its node when rows come and go around it.
const keyOf = (node) => node.id || node.dataset?.key || "";

function copyAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  copyAttributes(old, fresh);
  if (old.localName !== "noscript") updateChildren(old, fresh);
}

function updateChildren(parent, fresh) {
  const wanted = [...fresh.childNodes];
  const keyed = new Map([...parent.childNodes].filter(keyOf).map((node) => [keyOf(node), node]));
  const unkeyed = [...parent.childNodes].filter((node) => !keyOf(node));
  const matches = wanted.map((node) => {
    const match = keyOf(node) ? keyed.get(keyOf(node)) : unkeyed.find((old) => old.nodeName === node.nodeName);
    keyed.delete(keyOf(node));
    if (unkeyed.includes(match)) unkeyed.splice(unkeyed.indexOf(match), 1);
    return match?.nodeName === node.nodeName ? match : undefined;
  });
  for (const old of [...parent.childNodes]) {
    if (!matches.includes(old)) old.remove();
  }
  let place = parent.firstChild;
  wanted.forEach((node, i) => {
    const match = matches[i];
    // Only what has no key gives way, as a node that is moved loses its selection.
    while (match && keyOf(match) && place && place !== match && !keyOf(place)) place = place.nextSibling;
    if (match && match === place) place = place.nextSibling;
    else parent.insertBefore(match ?? node, place);
    if (match) update(match, node);
  });
}

function showLost(isLost) {
  document.getElementById("lost").hidden = !isLost;
  document.body.classList.toggle("lost", isLost);
  if (isLost) {
    Object.assign(document.getElementById("health"), { className: "state unknown", textContent: "unknown" });
    document.title = document.title.replace(/^(\[\w+\] )?/, "[unknown] ");
  }
}

function show(fresh) {
  const focused = document.activeElement;
  for (const id of ["top", "main"]) update(document.getElementById(id), fresh.getElementById(id));
  document.title = fresh.title;
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

async function refresh() {
  clearTimeout(timer);
  pending?.abort();
  const mine = (pending = new AbortController());
  try {
    if (!document.hidden) {
      // Not location.href, which fetch refuses if it holds a login.
      const url = location.origin + location.pathname + location.search;
      const answer = await fetch(url, { signal: AbortSignal.any([mine.signal, AbortSignal.timeout(15000)]) });
      if (answer.status === 401) return location.reload(); // which says how to log in again
      const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
      const isOurs = fresh.getElementById("main") !== null;
      if (isOurs) show(fresh);
      showLost(!isOurs);
    }
  } catch {
    if (mine.signal.aborted) return;
    showLost(true);
  }
  timer = setTimeout(refresh, every);
}

document.addEventListener("input", ({ target }) => {
  const filled = [...new FormData(target.form)].filter(([, value]) => value !== "");
  history.replaceState(null, "", "?" + new URLSearchParams(filled));
  clearTimeout(timer);
  pending?.abort();
  timer = setTimeout(refresh, 120);
});
document.addEventListener("visibilitychange", refresh);
timer = setTimeout(refresh, every);
