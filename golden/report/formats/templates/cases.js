// The cases by column. A row is a number: failures come first, worst first, and then those that a rule excuses.
const table = await unpack(one("#table"));
for (const [name, [texts, chosen]] of Object.entries(table.texts)) table[name] = chosen.map((at) => texts[at]);

const every = table.title.map((_, row) => row);
const fails = (row) => table.group[row] >= 0;
const SEARCHED = ["title", "op", "verdict", "reason", "dtype", "module", "call", "source", "code", "excuse"];
const collator = new Intl.Collator("en", { numeric: true });
const chunks = new Map();
let searched;

async function detailOf(row) {
  const number = Math.floor(row / table.chunk), node = one(`#chunk-${number}`);
  if (table.linked[row] || !node) return table.linked[row];
  if (!chunks.has(number)) chunks.set(number, unpack(node));
  return (await chunks.get(number))[row % table.chunk];
}

const isInside = (path, outer) => path === outer || path.startsWith(`${outer}.`);

function isShown(row, { show, group, op, dtype, module }) {
  return (show === "all" || (show === "failed" ? fails(row) : table.verdict[row] === show))
    && (group === null || table.group[row] === Number(group))
    && (op === null || table.name[row] === op)
    && (dtype === null || (table.dtype[row] || "any") === dtype)
    && (module === null || isInside(table.module[row], module));
}

function wordTest(word) {
  if (word[0] === "-" && word[1]) {
    const test = wordTest(word.slice(1));
    return (text) => !test(text);
  }
  if (!table.dtypes.includes(word)) return (text) => text.includes(word);
  const alone = new RegExp(`(?:^|[^a-z])${word}`); // float16 is not bfloat16
  return (text) => alone.test(text);
}

function withWords(filter) {
  const tests = filter.toLowerCase().split(/\s+/).filter(Boolean).map(wordTest);
  if (!tests.length) return every;
  searched ??= every.map((row) => SEARCHED.map((name) => table[name][row]).join(" ").toLowerCase());
  return every.filter((row) => tests.every((test) => test(searched[row])));
}

function sorted(rows, sort) {
  const name = sort.replace(/^-/, ""), column = table[name];
  if (name === "position") rows.sort((a, b) => column[a] - column[b]);
  if (["title", "op", "reason"].includes(name)) rows.sort((a, b) => (column[a] === column[b] ? 0 : collator.compare(column[a], column[b])));
  return name === sort ? rows : rows.reverse();
}

// Words that match none of the cases on show are looked for among all.
function selection(view) {
  const found = withWords(view.filter), shown = found.filter((row) => isShown(row, view));
  const widened = !shown.length && found.length > 0 && found !== every;
  return { rows: sorted(widened ? found : shown, view.sort), widened };
}
