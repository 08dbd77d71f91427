// Sends the forms of actions, and shows the server's question or report in a dialog.
import { refresh } from "./live.js";

const dialog = document.querySelector("#dialog");
// An answer is shown only if it is to the latest form.
let latest;

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  // The form's own `action` is hidden by its field of that name.
  const address = form.getAttribute("action");
  const isConfirmed = address.endsWith("confirm");
  const body = new URLSearchParams(new FormData(form, event.submitter));
  const turn = (latest = {});
  show(message(isConfirmed ? "Asking the scheduler…" : "Counting the jobs…"));
  const answer = await send(address, body, isConfirmed);
  // A result is shown even if the user has closed the dialog meanwhile.
  if (turn === latest && (dialog.open || isConfirmed)) show(answer);
  if (isConfirmed) document.dispatchEvent(new Event("acted"));
  refresh();
});

dialog.addEventListener("click", (event) => {
  if (!event.target.closest("[data-close]")) return;
  event.preventDefault();
  dialog.close();
});

// An action can take away the button that opened the dialog, to which the focus would return.
dialog.addEventListener("close", () => {
  if (!document.activeElement.closest("main")) document.querySelector("main").focus({ preventScroll: true });
});

// What is typed as a request counts only once it has been applied, so the old one can't be confirmed by mistake.
dialog.addEventListener("input", () => {
  dialog.querySelector("form[action$=confirm] button").disabled = true;
  dialog.querySelector(".fields button").classList.add("primary");
});

async function send(address, body, isConfirmed) {
  try {
    const text = await (await fetch(address, { method: "POST", body })).text();
    return new DOMParser().parseFromString(text, "text/html").querySelector("main > section") ?? message(text);
  } catch {
    return message(`The page's server does not answer. ${isConfirmed ? "Whether it was done is not known." : ""}`);
  }
}

function message(text) {
  const section = document.querySelector("#dialog-message").content.firstElementChild.cloneNode(true);
  section.querySelector("h1").textContent = text;
  return section;
}

function show(section) {
  dialog.replaceChildren(section);
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("[data-close]").focus();
}
