
// Starts the page.

const THEME = "run-data-tests theme";

function setUpTheme() {
  const button = one("#theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement.dataset;
  const isDark = () => (root.theme ? root.theme === "dark" : system.matches);
  const show = () => button.setAttribute("aria-pressed", isDark());
  // A browser may refuse storage, as in a sandboxed frame. The setting then lasts until a reload.
  const stored = (use) => {
    try {
      return use(localStorage);
    } catch {
      return null;
    }
  };
  button.addEventListener("click", () => {
    root.theme = isDark() ? "light" : "dark";
    stored((storage) => storage.setItem(THEME, root.theme));
    show();
  });
  const theme = stored((storage) => storage.getItem(THEME));
  if (theme) root.theme = theme;
  system.addEventListener("change", show);
  show();
}

// The search box stays one key away, unless the reader is typing.
function setUpShortcut() {
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input:not([type=checkbox])") || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    one("#search").focus();
  });
}

document.documentElement.classList.add("live");
setUpTheme();
setUpShortcut();
for (const chart of all(".chart")) setUpChart(chart, document.body.dataset.steps.split("|"));
setUpTests(setUpViewer());
setUpExceptions();
followAddress();
