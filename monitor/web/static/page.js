// Starts the parts of the script. The pages can be read, and their forms work, without it.
import "./actions.js";
import { keepLive } from "./live.js";
import { followOutput } from "./output.js";

// The server writes times in the zone that this cookie names.
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
document.cookie = `jobtrail-zone=${encodeURIComponent(zone)}; path=/; max-age=31536000; samesite=lax`;

keepLive(document.body.dataset.zone !== zone);
followOutput();
document.addEventListener("updated", followOutput);
document.addEventListener("toggle", followOutput, { capture: true });

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input:not([type=checkbox]), select, dialog")) return;
  event.preventDefault();
  document.querySelector("input[type=search]")?.focus();
});

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  await navigator.clipboard.writeText(button.previousElementSibling.textContent);
  const icon = button.querySelector("use");
  icon.setAttribute("href", "#icon-completed");
  setTimeout(() => icon.setAttribute("href", "#icon-copy"), 1000);
});
