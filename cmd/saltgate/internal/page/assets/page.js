// The page works without this. It only fetches the page again, on a timer and as you
// type, and swaps in the parts that have changed.
"use strict";

const every = 4000;
let timer, pending;

function swap(fresh) {
  for (const old of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(old.id);
    const selected = !getSelection().isCollapsed && old.contains(getSelection().anchorNode);
    if (!next || selected || next.isEqualNode(old)) continue;
    const controls = (part) => [...part.querySelectorAll("a, input")];
    const focused = controls(old).indexOf(document.activeElement);
    old.replaceWith(next);
    controls(next)[focused]?.focus({ preventScroll: true });
  }
}

async function refresh() {
  clearTimeout(timer);
  pending?.abort();
  const mine = (pending = new AbortController());
  try {
    if (!document.hidden) {
      // Not location.href, which fetch refuses if it holds a login.
      const url = location.origin + location.pathname + location.search;
      const answer = await fetch(url, { signal: AbortSignal.any([mine.signal, AbortSignal.timeout(30000)]) });
      const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
      document.getElementById("lost").hidden = fresh.getElementById("clock") !== null;
      swap(fresh);
    }
  } catch {
    if (mine.signal.aborted) return;
    document.getElementById("lost").hidden = false;
  }
  timer = setTimeout(refresh, every);
}

const form = document.querySelector("form");
form?.addEventListener("input", () => {
  history.replaceState(null, "", "?" + new URLSearchParams(new FormData(form)));
  clearTimeout(timer);
  pending?.abort();
  timer = setTimeout(refresh, 120);
});
document.addEventListener("visibilitychange", refresh);
timer = setTimeout(refresh, every);
