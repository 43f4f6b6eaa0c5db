"use strict";

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function setUpTheme() {
  const button = one("#theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement.dataset;
  const isDark = () => (root.theme ? root.theme === "dark" : system.matches);
  const show = () => button.setAttribute("aria-pressed", isDark());
  button.addEventListener("click", () => {
    root.theme = isDark() ? "light" : "dark";
    show();
  });
  system.addEventListener("change", show);
  show();
}

// The legend shows the counts of the day under the pointer, or of the one that the arrow keys chose.
function setUpChart(chart, steps) {
  const series = chart.dataset.series.split(" ").map((counts) => counts.split(",").map(Number));
  const plots = one(".plots", chart);
  const last = steps.length - 1;
  let at = last;

  function show(step, reading = true) {
    at = Math.max(0, Math.min(last, step));
    one(".when", chart).textContent = steps[at];
    for (const count of all("[data-at]", chart)) count.textContent = series[at][count.dataset.at].toLocaleString("en");
    for (const cursor of all(".cursor", chart)) cursor.setAttribute("x", at);
    plots.classList.toggle("reading", reading);
    plots.setAttribute("aria-valuenow", at);
    plots.setAttribute("aria-valuetext", `${steps[at]}: ${one(".legend", chart).textContent.replace(/\s+/g, " ")}`);
  }

  function follow(event) {
    const box = one(".axis", plots).getBoundingClientRect();
    show(Math.floor(((event.clientX - box.left) / box.width) * steps.length));
  }

  plots.tabIndex = 0;
  plots.setAttribute("role", "slider");
  plots.setAttribute("aria-valuemax", last);
  plots.addEventListener("pointermove", follow);
  plots.addEventListener("pointerdown", follow);
  plots.addEventListener("mouseleave", () => show(last, false));
  plots.addEventListener("blur", () => show(last, false));
  plots.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key];
    if (step === undefined) return;
    event.preventDefault();
    show(step);
  });
  show(last, false);
}

function setUpTests() {
  const table = one(".tests");
  const [search, verdict, topic] = ["#search", "#verdict", "#topic"].map((id) => one(id));
  const tests = [...table.tBodies].map((body) => ({
    body,
    cells: [...body.rows[0].cells],
    is: body.dataset.is.split(" "),
    topics: JSON.parse(body.dataset.topics),
    text: all("th[scope=row], .chip, .description", body).map((part) => part.textContent).join(" ").toLowerCase(),
  }));

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const test of tests) {
      test.body.hidden = !(
        words.every((word) => test.text.includes(word)) &&
        (!verdict.value || test.is.includes(verdict.value)) &&
        (!topic.value || test.topics.includes(topic.value))
      );
    }
    const shown = tests.filter((test) => !test.body.hidden).length;
    one("#shown").value = `${shown} of ${tests.length}`;
    one("#none").hidden = shown > 0;
  }

  function sort(header) {
    const order = header.getAttribute("aria-sort");
    const descending = order ? order === "ascending" : header.classList.contains("n");
    for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const compare = (a, b) =>
      "sort" in a.dataset ? a.dataset.sort - b.dataset.sort : a.textContent.trim().localeCompare(b.textContent.trim());
    const at = header.cellIndex;
    const sorted = [...tests].sort((a, b) => compare(a.cells[at], b.cells[at]) * (descending ? -1 : 1));
    table.append(...sorted.map((test) => test.body));
  }

  function expand(body, open) {
    one("[aria-expanded]", body).setAttribute("aria-expanded", open);
    body.rows[1].hidden = !open;
  }

  for (const control of [search, verdict, topic]) control.addEventListener("input", filter);
  for (const header of table.tHead.rows[0].cells) header.addEventListener("click", () => sort(header));
  for (const { body } of tests) {
    body.rows[0].addEventListener("click", (event) => {
      const selecting = event.detail > 0 && !getSelection().isCollapsed && body.contains(getSelection().anchorNode);
      if (!selecting) expand(body, body.rows[1].hidden);
    });
  }
  for (const link of all('a[href^="#test-"]')) {
    link.addEventListener("click", () => {
      search.value = verdict.value = topic.value = "";
      filter();
      expand(one(link.hash), true);
    });
  }
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    search.focus();
  });
  filter();
}

setUpTheme();
for (const chart of all(".chart")) setUpChart(chart, document.body.dataset.steps.split("|"));
setUpTests();
