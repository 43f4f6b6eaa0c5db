
// The table of the open test's rows.

const PAGE_ROWS = 25;
const LONG_VALUE = 60;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Returns the function that shows a test's rows in `place`. `found` are those that the page's search leaves.
function setUpViewer() {
  const [viewer, table] = [one("#viewer"), one("#rows")];
  const showAccept = setUpAccept(showTicks);
  let rows, shown, tickable, start, lastChoice;

  const canTick = (row) => rows.accept && rows.status[row] === "new";
  const own = (...children) => element("td", { className: "own" }, ...children);

  function tickBox(label, chosenRows) {
    const box = element("input", { type: "checkbox", chosenRows });
    box.setAttribute("aria-label", label);
    return box;
  }

  function valueCell(value) {
    if (value === null) return element("td", {}, element("i", {}, "null"));
    return element("td", {}, value.length > LONG_VALUE ? element("div", { className: "long" }, value) : value);
  }

  function showTicks() {
    for (const box of all("input", table)) {
      const ticked = box.chosenRows().filter((row) => rows.isTicked(row)).length;
      box.checked = ticked > 0 && ticked === box.chosenRows().length;
      box.indeterminate = ticked > 0 && !box.checked;
      box.closest("tr").classList.toggle("ticked", box.checked);
    }
    showAccept(rows);
  }

  // The form stays at the bottom of the window, where it may lie over the control in use.
  function uncover(control) {
    const form = one("#accept");
    if (!form.hidden) scrollBy(0, Math.max(0, control.getBoundingClientRect().bottom + 10 - form.getBoundingClientRect().top));
  }

  function showPage() {
    const page = shown.slice(start, start + PAGE_ROWS);
    const [hasCopies, hasException] = [page.some((row) => rows.copies[row] > 1), page.some((row) => rows.exception[row])];
    const sorter = (name) => {
      const header = element("th", { scope: "col" }, element("button", { type: "button" }, name));
      header.dataset.name = name;
      markOrder(header, choice("order"));
      return header;
    };
    const exceptionLink = (place) => element("a", { href: `#${new URLSearchParams({ exception_search: place })}` }, place);
    const line = (row) => element("tr", {},
      ...(tickable.length ? [own(canTick(row) ? tickBox("Tick this row", () => [row]) : "")] : []),
      own(element("span", { className: `key ${rows.status[row].replace("under threshold", "tolerated")}` }, rows.status[row])),
      own(rows.firstSeen[row] ?? ""),
      ...rows.values.map((values) => valueCell(values[row])),
      ...(hasCopies ? [own(number(rows.copies[row]))] : []),
      ...(hasException ? [own(rows.exception[row] ? exceptionLink(rows.exception[row]) : "")] : []),
    );
    table.tHead.replaceChildren(element("tr", {},
      ...(tickable.length ? [element("th", {}, tickBox("Tick every new row that matches", () => tickable))] : []),
      ...["Status", "First seen", ...rows.columns].map(sorter),
      ...[hasCopies && "Copies", hasException && "Exception"].filter(Boolean).map((title) => element("th", {}, title)),
    ));
    table.tBodies[0].replaceChildren(...page.map(line));
    const range = shown.length > PAGE_ROWS ? `${number(start + 1)} to ${number(start + page.length)} of ` : "";
    const among = shown.length < rows.every.length ? ` found among ${number(rows.every.length)}` : "";
    one("#rows-shown").value = `${range}${plural(shown.length, "row")}${among}`;
    one("#turn").hidden = !range;
    one("#previous").disabled = start === 0;
    one("#next").disabled = start + PAGE_ROWS >= shown.length;
    showTicks();
  }

  table.addEventListener("change", ({ target }) => {
    for (const row of target.chosenRows()) rows.ticked[target.checked ? "add" : "delete"](rows.key(row));
    showTicks();
    uncover(target);
  });
  viewer.addEventListener("focusin", ({ target }) => target.matches("#rows :focus-visible, .pager :focus-visible") && uncover(target));
  table.tHead.addEventListener("click", ({ target }) => {
    const name = target.closest("th")?.dataset.name;
    if (!name) return;
    choose("order", choice("order") === name ? `-${name}` : name);
    one("[aria-sort] button", table)?.focus();
  });
  for (const [id, other, step] of [["#previous", "#next", -1], ["#next", "#previous", 1]]) {
    one(id).addEventListener("click", () => {
      const page = start / PAGE_ROWS + 1 + step;
      choose("page", page > 1 ? page : "");
      if (one(id).disabled) one(other).focus();
    });
  }
  one("#all-rows").addEventListener("click", () => {
    choose("search", "");
    goToChoice();
  });
  one("#save").addEventListener("click", () => saveCsv(fileName(rows.name, "rows"), rows.csv(shown)));

  return (place, ofTest, found) => {
    if (ofTest !== rows) {
      rows = ofTest;
      const statuses = [...new Set([...rows.status, choice("status")])].filter(Boolean);
      one("#row-status").replaceChildren(new Option("Any status", ""), ...statuses.map((status) => new Option(`Status: ${status}`, status)));
      place.append(viewer);
    }
    const now = JSON.stringify(["test", "search", "rows", "status", "order"].map(choice));
    if (now !== lastChoice) {
      const ofStatus = choice("status") ? found.filter((row) => rows.status[row] === choice("status")) : found;
      const hits = rows.search(choice("rows"), ofStatus);
      shown = rows.sorted(hits.length ? hits : rows.searchByKey(choice("rows"), ofStatus), choice("order"));
      [tickable, start, lastChoice] = [shown.filter(canTick), null, now];
      one("#narrowed").hidden = found.length === rows.every.length;
      one("#narrowed b").textContent = choice("search");
    }
    const page = Math.min(parseInt(choice("page")) || 1, Math.ceil(shown.length / PAGE_ROWS));
    const first = Math.max(0, page - 1) * PAGE_ROWS;
    if (first === start) return;
    start = first;
    showPage();
  };
}
