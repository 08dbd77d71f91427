// Loads the page again whenever the server has news, and says so when it can't.
import { update } from "./update.js";

const SHORTEST_PAUSE_MS = 200;
const HIDDEN_PAUSE_MS = 10_000;
// The server sends something every two seconds.
const SILENCE_MS = 5000;
const RECONNECT_MS = 1000;
const ANSWER_MS = 30_000;
const TROUBLES = {
  403: "This page is no longer let in. Open the new address that jobtrail web printed.",
  503: "The daemon does not answer.",
};
const NO_SERVER = "The page's server does not answer: jobtrail web has stopped, or the SSH tunnel has.";

const tabs = new BroadcastChannel("news");
let hasNews = false;
let wake = () => {};
let shownAt = new Date();

/** Has the page loaded again as soon as may be. */
export function refresh() {
  hasNews = true;
  wake();
}

/** Keeps the page up to date from now on. */
export async function keepLive(isStale) {
  tabs.onmessage = refresh;
  addEventListener("pageshow", (event) => event.persisted && refresh());
  document.addEventListener("visibilitychange", () => document.hidden || (listenForAllTabs(true), refresh()));
  listenForAllTabs(!document.hidden);
  showConnection(document.querySelector("#error") ? null : "");
  hasNews = isStale;
  for (;;) {
    if (!hasNews) await new Promise((resolve) => setTimeout((wake = resolve), SILENCE_MS));
    hasNews = false;
    const began = performance.now();
    showConnection(await load());
    await new Promise((resolve) => setTimeout(resolve, Math.max(SHORTEST_PAUSE_MS, (performance.now() - began) / 2)));
    if (document.hidden) await whileHidden(HIDDEN_PAUSE_MS);
  }
}

function whileHidden(longestMs) {
  return new Promise((resolve) => {
    const signal = AbortSignal.timeout(longestMs);
    signal.onabort = resolve;
    document.addEventListener("visibilitychange", resolve, { signal });
  });
}

// A browser opens six connections to a host at most. So one tab holds the stream, and passes its events on to the
// others. A tab that comes into view takes it over, as the browser may put a hidden one to sleep.
let stopListening = () => {};

function listenForAllTabs(steal) {
  stopListening();
  const turn = new AbortController();
  stopListening = () => turn.abort();
  navigator.locks
    .request("stream", steal ? { steal } : { signal: turn.signal }, () => listen(turn.signal))
    .catch(() => turn.signal.aborted || listenForAllTabs(false));
}

async function listen(signal) {
  const tell = () => (tabs.postMessage(null), refresh());
  while (!signal.aborted) {
    const stream = new EventSource("/live");
    stream.onmessage = tell;
    await new Promise((resolve) => (stream.onerror = signal.onabort = resolve));
    stream.close();
    if (signal.aborted) return;
    tell();
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
  }
}

/** Returns why the page could not be loaded, or "" if it was. */
async function load() {
  const address = location.href;
  let response, text;
  try {
    response = await fetch(address, { signal: AbortSignal.timeout(ANSWER_MS) });
    text = await response.text();
  } catch {
    return NO_SERVER;
  }
  const page = new DOMParser().parseFromString(text, "text/html");
  const main = page.querySelector("main");
  if (!main || response.status === 503) return TROUBLES[response.status] ?? "The page could not be brought up to date.";
  if (address === location.href) {
    update(document.querySelector("main"), main);
    document.title = page.title;
    shownAt = new Date();
    document.dispatchEvent(new Event("updated"));
  }
  return "";
}

/** Shows whether the page is live. `trouble` is why not, "" if it is, and null if that is not known yet. */
function showConnection(trouble) {
  const [label, banner] = ["#connection", "#away"].map((id) => document.querySelector(id));
  if (trouble === null) return;
  document.body.classList.toggle("is-away", Boolean(trouble));
  if (label.textContent !== (trouble ? "Away" : "Live")) label.textContent = trouble ? "Away" : "Live";
  const age = `These figures are from ${shownAt.toLocaleTimeString([], { hourCycle: "h23" })}`;
  const minutes = Math.floor((Date.now() - shownAt) / 60_000);
  const ago = minutes < 1 ? "less than a minute" : minutes < 120 ? `${minutes} min` : `${Math.floor(minutes / 60)} h`;
  const text = trouble && document.querySelector("[data-has-figures]") ? `${trouble} ${age}, ${ago} ago.` : "";
  // A screen reader reads the banner out whenever it is written.
  if (banner.textContent !== text) banner.textContent = text;
}
