// Applies the theme that the user chose, before the page is first drawn. With no choice, the system's applies.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";

document.addEventListener("click", (event) => {
  if (!event.target.closest("#theme")) return;
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const chosen = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = chosen === system ? "" : chosen;
  localStorage.setItem("theme", root.dataset.theme);
});
