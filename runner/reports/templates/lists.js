
// The lists of tests and of exceptions.

function setUpTests(showRows) {
  const table = one(".tests");
  const headers = [...table.tHead.rows[0].cells];
  const tests = [...table.tBodies].map((body) => ({
    body,
    name: body.dataset.name,
    names: [body.dataset.name, body.dataset.table].map((name) => name.toLowerCase()),
    cells: [...body.rows[0].cells],
    is: body.dataset.is.split(" "),
    topics: JSON.parse(body.dataset.topics),
    text: all("th[scope=row], .chip, .description", body).map((part) => part.textContent).join(" ").toLowerCase(),
    data: one("script", body),
  }));
  let searched, sortedBy = "";

  const rowsOf = (test) => (test.rows ??= new Rows(test.name, test.data.textContent));

  // A row matches only by its own values. The whole name of a test or its table just says where to look.
  function search(text) {
    const terms = termsOf(text);
    const inRows = (find) => tests.map((test) => {
      const ofRows = terms.filter((term) => !test.names.includes(term));
      return ofRows.length && test.data ? find(rowsOf(test), ofRows) : [];
    });
    let hits = inRows((rows, ofRows) => rows.search(text, rows.every, ofRows));
    if (!hits.some((found) => found.length)) hits = inRows((rows) => rows.searchByKey(text));
    tests.forEach((test, at) => {
      test.found = hits[at].length ? hits[at] : null;
      test.matches = Boolean(test.found) || terms.every((term) => test.text.includes(term));
      Object.assign(one(".found", test.body), { hidden: !test.found, textContent: test.found ? test.rows.describe(test.found) : "" });
    });
  }

  function sort(order) {
    const { name, sign } = readOrder(order);
    const at = headers.findIndex((header) => header.dataset.name === name);
    const compare = (a, b) =>
      "sort" in a.dataset ? a.dataset.sort - b.dataset.sort : a.textContent.trim().localeCompare(b.textContent.trim());
    for (const header of headers) markOrder(header, order);
    const sorted = at < 0 ? tests : [...tests].sort((a, b) => compare(a.cells[at], b.cells[at]) * sign);
    table.append(...sorted.map((test) => test.body));
  }

  painters.push(() => {
    if (searched !== choice("search")) search(choice("search"));
    if (sortedBy !== choice("sort")) sort(choice("sort"));
    [searched, sortedBy] = [choice("search"), choice("sort")];
    const [show, topic] = [choice("show"), choice("topic")];
    for (const test of tests) {
      const open = test.name === choice("test");
      test.body.hidden = !(test.matches && (!show || test.is.includes(show)) && (!topic || test.topics.includes(topic)));
      test.body.classList.toggle("open", open);
      test.body.rows[1].hidden = !open;
      one("[aria-expanded]", test.body).setAttribute("aria-expanded", open);
      if (open && test.data) showRows(test.body.rows[1].cells[0], rowsOf(test), test.found ?? rowsOf(test).every);
    }
    const shown = tests.filter((test) => !test.body.hidden).length;
    one("#shown").value = `${number(shown)} of ${number(tests.length)}`;
    one("#none").hidden = shown > 0;
    one("#gone").hidden = !choice("test") || tests.some((test) => test.name === choice("test"));
    one("#gone b").textContent = choice("test");
  });

  for (const header of headers) {
    const { name } = header.dataset;
    const [first, second] = header.classList.contains("n") ? [`-${name}`, name] : [name, `-${name}`];
    header.addEventListener("click", () => choose("sort", choice("sort") === first ? second : first));
  }
  for (const { body, name } of tests) {
    body.rows[0].addEventListener("click", (event) => {
      if (event.detail > 0 && !getSelection().isCollapsed && body.contains(getSelection().anchorNode)) return;
      // The test that closes may be above this one, which must stay under the pointer.
      const top = body.getBoundingClientRect().top;
      choose("test", choice("test") === name ? "" : name);
      scrollBy(0, body.getBoundingClientRect().top - top);
    });
  }
}

function setUpExceptions() {
  const exceptions = all(".exceptions > tbody").map((body) => ({
    body,
    is: body.dataset.is.split(" "),
    tests: JSON.parse(body.dataset.tests),
    text: `${body.textContent} ${body.dataset.tests}`.toLowerCase(),
  }));
  if (!exceptions.length) return;

  painters.push(() => {
    const [search, show, test, owner] = ["exception_search", "exceptions", "exceptions_of", "exception_owner"].map(choice);
    // A row links to its exception by file and line, and line 2 is not line 20.
    const isPlace = exceptions.some(({ body }) => body.dataset.place === search);
    for (const { body, is, tests, text } of exceptions) {
      const matches = isPlace ? body.dataset.place === search : termsOf(search).every((term) => text.includes(term));
      const isChosen = (!show || is.includes(show)) && (!test || tests.includes(test)) && (!owner || body.dataset.owner === owner);
      body.hidden = !(matches && isChosen);
    }
    const shown = exceptions.filter(({ body }) => !body.hidden).length;
    one("#exceptions-shown").value = `${number(shown)} of ${number(exceptions.length)}`;
    one("#no-exception").hidden = shown > 0;
  });
}
