
// The legend shows the counts of the day under the pointer, or of the one that the arrow keys chose.
function setUpChart(chart, everyStep) {
  const series = chart.dataset.series.split(" ").map((counts) => counts.split(",").map(Number));
  const steps = everyStep.slice(-series.length);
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
