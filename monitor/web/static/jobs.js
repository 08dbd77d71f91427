// The Jobs page's filters and checkboxes.
const filters = document.querySelector("#filters");
const find = (selector) => document.querySelector(selector);
const rowBoxes = () => [...document.querySelectorAll("input[form=act]")];

// On a phone the fields would push the jobs out of sight, so they start folded unless one is in use.
if (matchMedia("(max-width: 900px)").matches) {
  filters.querySelector("details").open = [...filters.querySelectorAll(".fields [name]")].some((field) => field.value);
}

// The arrow keys change a list at each step, so only a choice by the pointer is applied at once.
let usesKeys = false;
filters.addEventListener("keydown", (event) => {
  usesKeys = true;
  if (event.key === "Enter" && event.target.matches("select")) setTimeout(() => filters.requestSubmit());
});
filters.addEventListener("pointerdown", () => (usesKeys = false));
filters.addEventListener("change", (event) => event.target.matches("select") && !usesKeys && filters.requestSubmit());
// After Back, the fields must say what the address does.
addEventListener("pageshow", (event) => event.persisted && filters.reset());

function tickRows(isTicked) {
  for (const box of rowBoxes()) box.checked = isTicked;
}

function showSelection() {
  if (!find("#act")) return;
  const isAll = find("#tick-all").checked;
  if (isAll) tickRows(true);
  const ticked = rowBoxes().filter((box) => box.checked).length;
  find("#tick-page").checked = ticked > 0 && ticked === rowBoxes().length;
  find("#tick-page").indeterminate = ticked > 0 && ticked < rowBoxes().length;
  for (const button of document.querySelectorAll("#act button")) button.disabled = !(isAll || ticked);
  const text = isAll ? "All selected, on every page" : ticked ? `${ticked} selected` : "";
  if (find("#act output").value !== text) find("#act output").value = text;
}

let lastTicked;
document.addEventListener("click", ({ target, shiftKey }) => {
  if (!target.matches("#act input, input[form=act]")) return;
  if (target.name !== "id") tickRows(target.checked);
  else if (shiftKey && lastTicked?.isConnected) {
    const [first, last] = [lastTicked, target].map((box) => rowBoxes().indexOf(box)).sort((a, b) => a - b);
    for (const box of rowBoxes().slice(first, last + 1)) box.checked = target.checked;
  }
  lastTicked = target.name === "id" ? target : null;
  if (!target.checked) find("#tick-all").checked = false;
  showSelection();
});

// With the ids too, the action would reach only this page's jobs.
document.addEventListener(
  "formdata",
  ({ target, formData }) => target.matches("#act") && formData.has("selector") && formData.delete("id"),
  { capture: true },
);

document.addEventListener("acted", () => {
  tickRows(false);
  if (find("#act")) find("#tick-all").checked = false;
  showSelection();
});
document.addEventListener("updated", showSelection);
showSelection();
