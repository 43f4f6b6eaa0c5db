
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
    if (column) {
      const isWanted = valueMatcher(rest.join("="));
      return (row) => isWanted(column[row]);
    }
    this.texts ??= this.every.map((row) => this.values.map((values) => values[row]).join("\n").toLowerCase());
    return (row) => this.texts[row].includes(term);
  }

  matching(terms, among = this.every) {
    return terms.reduce((rows, term) => rows.filter(this.matcher(term)), among);
  }

  // The terms of a row as an alert prints it, whose values may hold spaces and commas: `name=Lee, Ann, city=(no value)`.
  pairsOf(text) {
    const pairs = [];
    for (const part of text.trim().toLowerCase().replace(/^([-•*]|new:?) +/, "").split(", ")) {
      if (this.columns.some((name) => part.startsWith(`${name}=`))) pairs.push(part);
      else if (pairs.length) pairs.push(`${pairs.pop()}, ${part}`);
      else return [];
    }
    return pairs;
  }

  // The rows that an alert's line names, or else those with all these terms.
  search(text, among = this.every, terms = termsOf(text)) {
    const pairs = this.pairsOf(text);
    const found = pairs.length ? this.matching(pairs, among) : [];
    return found.length ? found : this.matching(terms, among);
  }

  // For when that finds nothing. After the key, an alert may give a count, a measure, or values that the rows lack.
  searchByKey(text, among = this.every) {
    const pairs = this.pairsOf(text).map((pair) => pair.replace(/( \(found .*\)|: .*|, \w+=.*)$/, ""));
    const isWholeKey = this.keyColumns.every((name) => pairs.some((pair) => pair.startsWith(`${name}=`)));
    return pairs.length && isWholeKey ? this.matching(pairs, among) : [];
  }

  // Such as "3 matching rows: 1 new, 2 known".
  describe(rows) {
    const counts = new Map();
    for (const row of rows) counts.set(this.status[row], (counts.get(this.status[row]) ?? 0) + 1);
    const parts = [...counts].map(([status, count]) => (counts.size > 1 ? `${number(count)} ${status}` : status));
    return `${plural(rows.length, "matching row")}: ${parts.join(", ")}`;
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

// Words, and phrases in double quotes. A comma may end a term.
function termsOf(text) {
  const terms = text.toLowerCase().match(/(?:\(no value\)|[^\s"]|"[^"]*"?)+/g) ?? [];
  return terms.map((term) => term.replace(/,$/, "").replaceAll('"', "")).filter(Boolean);
}

// Takes a value as it is, or as `describe_row` prints it: in quotes, with escapes, or cut short with an ellipsis.
function valueMatcher(typed) {
  const unescape = (_, code) => ({ n: "\n", r: "\r", t: "\t" })[code] ?? String.fromCharCode(parseInt(code.slice(1), 16));
  const unquoted = typed.replace(/^"(.*)"$/, "$1");
  const whole = [typed, unquoted, unquoted.replace(/\\([nrt]|x[\da-f]{2}|u[\da-f]{4})/g, unescape)];
  const starts = whole.filter((text) => /.…$/.test(text)).map((text) => text.slice(0, -1));
  const takesNull = ["", "null", "(no value)"].includes(typed);
  return (value) => {
    if (value === null) return takesNull;
    const text = value.toLowerCase();
    return whole.includes(text) || starts.some((start) => text.startsWith(start));
  };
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
