// Follows a job's stdout and stderr, in each element that has `data-output`.

const SHORTEST_PAUSE_MS = 600;
const RETRY_MS = 2000;
const MOST_CHARACTERS = 1_000_000;
const followed = new WeakSet();

/** Begins to follow those that are not followed yet, unless they are folded away. */
export function followOutput() {
  for (const element of document.querySelectorAll("[data-output]")) {
    if (element.closest("details:not([open])")) continue;
    if (!followed.has(element)) follow(element);
    followed.add(element);
  }
}

async function follow(element) {
  const [box, note] = element.children;
  let offset = null;
  let isCut = false;
  for (let isFirst = true; element.isConnected; ) {
    const began = performance.now();
    const piece = document.hidden && !isFirst ? null : await read(element.dataset.output, offset);
    // To replace the text would take away what the user has selected, or has scrolled back to.
    if (piece && !(piece.replaces && isBeingRead(box))) {
      if (piece.replaces) isCut = piece.is_cut;
      isCut = write(box, piece) || isCut;
      offset = piece.next ?? null;
      // Output that is complete from the start needs no room to grow.
      if (isFirst && !piece.live) box.classList.add("whole");
      if (isFirst) box.scrollTop = box.scrollHeight;
      isFirst = false;
      const text = piece.note ?? describe(box.hasChildNodes(), piece.live, isCut);
      if (note.textContent !== text) note.textContent = text;
      if (!piece.live) return;
    }
    // A slow read is followed by a longer pause, to spare the scheduler.
    const pause = piece ? Math.min(Math.max(SHORTEST_PAUSE_MS, 4 * (performance.now() - began)), 30_000) : RETRY_MS;
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

async function read(address, offset) {
  try {
    const response = await fetch(offset === null ? address : `${address}?offset=${offset}`);
    return response.ok ? await response.json() : null;
  } catch {
    // The page itself says when the server is away.
    return null;
  }
}

function isBeingRead(box) {
  const selection = getSelection();
  const isScrolledBack = box.scrollHeight - box.scrollTop - box.clientHeight > 4;
  return isScrolledBack || (!selection.isCollapsed && selection.containsNode(box, true));
}

/** Adds a piece, and stays at the end unless the user is reading. Returns whether old text was dropped. */
function write(box, piece) {
  const staysAtEnd = !isBeingRead(box);
  if (piece.replaces) box.replaceChildren();
  if (piece.text) box.append(piece.text);
  if (!staysAtEnd || !piece.text) return false;
  const isTooLong = box.textContent.length > MOST_CHARACTERS;
  if (isTooLong) box.textContent = box.textContent.slice(-MOST_CHARACTERS / 2);
  box.scrollTop = box.scrollHeight;
  return isTooLong;
}

function describe(hasText, isLive, isCut) {
  if (!hasText) return isLive ? "Nothing yet. It will appear here as the job writes it." : "It is empty.";
  const part = isCut ? "This is the end of it. Download has it all." : "This is all of it.";
  return isLive ? `Following as the job writes. ${isCut ? part : ""}` : part;
}
