// Changes a part of the page to match a newer copy, without disturbing the user. The templates help in three ways:
//   id, data-key  say which element is which, from one copy to the next.
//   data-list     marks a list that keeps its rows, in their order, while the user points at it or works in it.
//   data-keep     marks an element that is left as it is.

// A pointer that has not moved for this long no longer says what the user is reading.
const POINTER_REST_MS = 20_000;
let pointerMovedAt = -Infinity;
let pointerPlace = "";

addEventListener("pointermove", (event) => {
  // The browser also reports a move when the page changes under a pointer at rest.
  const place = `${event.screenX} ${event.screenY}`;
  if (place !== pointerPlace) [pointerPlace, pointerMovedAt] = [place, performance.now()];
});

/** Makes `old` like `fresh`, and scrolls so that what the user is looking at stays where it is. */
export function update(old, fresh) {
  const selection = getSelection();
  const range = selection.isCollapsed ? null : selection.getRangeAt(0);
  const selected = range && (range.startContainer.parentElement ?? null);
  const pointed = performance.now() - pointerMovedAt < POINTER_REST_MS && [...old.querySelectorAll(":hover")].at(-1);
  const focused = old.querySelector(":focus-visible");
  const inUse = [selected, focused, pointed].filter((element) => element && old.contains(element));
  const anchors = [...inUse.flatMap(withKeyedParents), ...(scrollY > 0 ? firstInView(old) : [])];
  const tops = anchors.filter(isInView).map((element) => [element, element.getBoundingClientRect().top]);
  const active = document.activeElement;

  updateElement(old, fresh, { range, inUse: [...inUse, ...old.querySelectorAll("[data-list] input:checked")] });

  if (!active.isConnected) old.focus({ preventScroll: true });
  const [anchor, top] = tops.find(([element]) => element.isConnected) ?? [];
  const moved = anchor ? anchor.getBoundingClientRect().top - top : 0;
  if (Math.abs(moved) >= 1) scrollBy(0, moved);
}

function withKeyedParents(element) {
  const keyed = element.closest("main [id], main [data-key]");
  return keyed ? [keyed, ...withKeyedParents(keyed.parentElement)] : [];
}

function isInView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight && bottom > top;
}

/** Returns the first few rows and sections that begin in view, and then those that reach into it from above. */
function firstInView(root) {
  const inView = [...root.querySelectorAll("[id], [data-key]")].filter(isInView);
  return [...inView.filter((element) => element.getBoundingClientRect().top >= 0).slice(0, 5), ...inView.reverse()];
}

function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  return `${node.nodeName} ${node.getAttribute("id") ?? node.dataset.key ?? node.classList[0]}`;
}

function updateElement(old, fresh, user) {
  if (old.hasAttribute("data-keep") || old.isEqualNode(fresh)) return;
  if (old === document.activeElement && old.matches("input, select")) return;
  // Whether a <details> is open is the user's choice.
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  updateChildren(old, fresh, user);
}

function updateChildren(old, fresh, user) {
  const isSelected = (node) => user.range?.intersectsNode(node) ?? false;
  const isInUse = (node) => isSelected(node) || user.inUse.some((element) => node.contains(element));
  if ([...old.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim() && isSelected(node))) return;

  const unmatched = Map.groupBy(old.childNodes, keyOf);
  const wanted = [...fresh.childNodes].map((node) => {
    const match = unmatched.get(keyOf(node))?.shift();
    if (match?.nodeType === Node.ELEMENT_NODE) updateElement(match, node, user);
    else if (match && match.data !== node.data) match.data = node.data;
    return match ?? node;
  });
  const gone = [...unmatched.values()].flat();

  if (old.hasAttribute("data-list") && isInUse(old)) {
    const kept = gone.filter((node) => node.nodeType === Node.ELEMENT_NODE);
    for (const element of kept) element.classList.add("gone");
    // A list whose rows keep being replaced must not grow without end.
    const added = wanted.filter((node) => node.parentNode !== old && node.nodeType === Node.ELEMENT_NODE);
    old.append(...added.slice(0, Math.max(2 * fresh.childElementCount - old.childElementCount, kept.length ? 0 : 1)));
    return;
  }
  for (const node of gone) if (!isSelected(node) || !node.textContent.trim()) node.remove();
  let next = old.firstChild;
  for (const node of wanted) {
    // To move an element would lose its focus, its selection and how far it is scrolled. So text moves around it.
    const nextElement = next?.nodeType === Node.ELEMENT_NODE ? next : next?.nextElementSibling;
    if (node === next || node === nextElement || isAheadAndInUse(node, next, isInUse)) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}

function isAheadAndInUse(node, next, isInUse) {
  if (!next || node.parentNode !== next.parentNode) return false;
  return next.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING && isInUse(node);
}
