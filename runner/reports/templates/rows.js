
// One test's failing rows. A row is its position in the lists, of which each column has one.
class Rows {
  constructor(name, json) {
    Object.assign(this, JSON.parse(json), { name, ticked: new Set() });
    for (const list of ["status", "firstSeen", "copies", "exception"]) {
      const [lengths, values] = this[list];
      this[list] = [];
      lengths.forEach((length, at) => {
        for (let count = 0; count < length; count++) this[list].push(values[at]);
      });
    }
    this.every = this.status.map((_, row) => row);
  }

  key(row) {
    const member = (name) => `${JSON.stringify(name)}:${JSON.stringify(this.values[this.columns.indexOf(name)][row])}`;
    this.keys ??= Array(this.every.length);
    return (this.keys[row] ??= `{${this.keyColumns.map(member).join(",")}}`);
  }

  // Ticks are kept by key, since accepting a key takes every row that has it.
  isTicked(row) {
    return this.ticked.size > 0 && this.ticked.has(this.key(row));
  }

  // `column=value` must be that column's whole value. Any other term may be part of any value.
  matcher(term) {
    const [name, ...rest] = term.split("=");
    const column = rest.length ? this.values[this.columns.indexOf(name)] : null;
    const wanted = rest.join("=");
    if (column) return (row) => (column[row] ?? "").toLowerCase() === wanted || (wanted === "null" && column[row] === null);
    this.texts ??= this.every.map((row) => this.values.map((values) => values[row]).join("\n").toLowerCase());
    return (row) => this.texts[row].includes(term);
  }

  matching(terms, among = this.every) {
    return terms.reduce((rows, term) => rows.filter(this.matcher(term)), among);
  }

  // Nulls go last, whichever way the rest is sorted.
  sorted(rows, order) {
    const { name, sign } = readOrder(order);
    const at = this.columns.indexOf(name);
    const column = { Status: this.status, "First seen": this.firstSeen }[name] ?? this.values[at];
    if (!Array.isArray(column)) return rows;
    const values = this.numeric[at] ? column.map((value) => Number(value) || 0) : column;
    const compare = (a, b) => (values[a] < values[b] ? -sign : values[a] > values[b] ? sign : 0);
    return [...rows].sort((a, b) => (column[a] === null) - (column[b] === null) || compare(a, b));
  }

  // The workbook's columns, so that the file is a keys file too.
  csv(rows) {
    const line = (row) => [
      this.name, this.status[row], this.firstSeen[row], ...this.values.map((values) => values[row]),
      this.copies[row], this.exception[row], this.key(row),
    ];
    return [this.header, ...rows.map(line)];
  }
}

// Words, and phrases in double quotes. A comma may end a term, as in the keys that alerts print.
function termsOf(text) {
  const terms = text.toLowerCase().match(/(?:[^\s"]|"[^"]*"?)+/g) ?? [];
  return terms.map((term) => term.replace(/,$/, "").replaceAll('"', "")).filter(Boolean);
}

function fileName(test, suffix) {
  return `${test.replace(/[^A-Za-z0-9_]+/g, "_").slice(0, 80)}-${suffix}.csv`;
}

function saveCsv(name, lines) {
  const cell = (value) => {
    let text = String(value ?? "");
    // A spreadsheet would run such a cell as a formula.
    if (/^\s*[=+\-@]/.test(text) && !/^-\d+(\.\d+)?$/.test(text)) text = `'${text}`;
    return /[",;\t\r\n]|^\s|\s$/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  // The first character tells Excel that the file is UTF-8.
  const file = new Blob(["\ufeff", ...lines.map((cells) => `${cells.map(cell).join(",")}\r\n`)], { type: "text/csv" });
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}
