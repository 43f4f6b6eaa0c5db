
// Builds the command that accepts the ticked rows. Keys come from the data, so nothing in one may act in a shell.

const LONGEST_KEYS = 4000;
const UNSEEN = /[\p{C}\p{Zl}\p{Zp}]/gu;

const shellWord = (text) => (/^[\w.,:=@+/-]+$/.test(text) && text[0] !== "=" ? text : `'${text.replaceAll("'", `'"'"'`)}'`);

// `id=7` where that is exact. Otherwise JSON, with escapes for whatever a shell or a terminal might read as its own.
function keyArgument(key) {
  const pairs = Object.entries(JSON.parse(key));
  if (pairs.every((pair) => pair.every((text) => /^[\w.:+-]+$/.test(text ?? "")))) {
    return pairs.map((pair) => pair.join("=")).join(",");
  }
  const escaped = (text) => text.split("").map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`).join("");
  return `'${key.replaceAll("\\\\", "\\u005c").replace(/['!`$]|[^ -~\p{L}\p{N}]/gu, escaped)}'`;
}

// The words that choose the ticked rows, or null if they need a file.
function keyWords(rows) {
  const isEvery = rows.holdsEveryNewRow && rows.every.every((row) => rows.status[row] !== "new" || rows.isTicked(row));
  if (isEvery || !rows.keyColumns.length) return [];
  const words = [];
  let length = 0;
  for (const key of rows.ticked) {
    words.push(`--key ${keyArgument(key)}`);
    length += words[words.length - 1].length;
    // A keys file can't hold whole keys for a test whose own column is named row_key.
    if (length > LONGEST_KEYS && !rows.keyColumns.includes("row_key")) return null;
  }
  return words;
}

// The name follows from the keys, so that a command never reads the file of an earlier choice.
function keysFileName(rows) {
  let sum = 0;
  for (const key of rows.ticked) for (let at = 0; at < key.length; at++) sum = (sum * 31 + key.charCodeAt(at)) >>> 0;
  return fileName(rows.name, `keys-${sum.toString(36)}`);
}

function today() {
  const now = new Date();
  return new Date(now - now.getTimezoneOffset() * 60000).toISOString().slice(0, 10);
}

// Returns the function that shows the form for a test's rows.
function setUpAccept(repaint) {
  const [form, reason, until, command, copy] = ["#accept", "#reason", "#until", "#command", "#copy"].map((id) => one(id));
  let rows, keys;

  function write() {
    const why = reason.value.replace(UNSEEN, " ").trim() || "WHY";
    const [head, tail] = rows.accept;
    until.min = today();
    const day = (until.validity.valid && until.value) || "DAY";
    const end = until.value || !until.validity.valid ? ["--until", shellWord(day)] : [];
    command.textContent = [head, ...keys, ...end, "--reason", shellWord(why), tail].join(" ");
    copy.textContent = "Copy";
  }

  form.addEventListener("input", write);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    let copied = true;
    try {
      await navigator.clipboard.writeText(command.textContent);
    } catch {
      // A page that is served without https has no clipboard.
      getSelection().selectAllChildren(command);
      copied = document.execCommand("copy");
    }
    copy.textContent = copied ? "Copied" : "Press Ctrl+C";
  });
  one("#save-keys").addEventListener("click", () => saveCsv(keysFileName(rows), [["row_key"], ...[...rows.ticked].map((key) => [key])]));
  one("#untick").addEventListener("click", () => {
    rows.ticked.clear();
    repaint();
  });

  return (shown) => {
    if (shown !== rows) form.reset();
    rows = shown;
    form.hidden = !rows.ticked.size;
    one("#accept-hint").hidden = !rows.accept || !form.hidden;
    if (form.hidden) return;
    until.required = rows.needsEnd;
    Object.assign(one("#blind-spot"), { textContent: rows.blindSpot, hidden: !rows.blindSpot });
    const words = keyWords(rows);
    keys = words ?? [`--keys-file ${keysFileName(rows)}`];
    const count = rows.every.filter((row) => rows.status[row] === "new" && rows.isTicked(row)).length;
    one("#ticked").textContent = `Accept ${plural(count, "row")} as backlog`;
    one("#keys-file").hidden = words !== null;
    write();
  };
}
