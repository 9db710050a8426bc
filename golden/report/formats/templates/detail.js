const table = await unpack(one("#table"));
const chunks = new Map();

// Failing and excused cases come first among the rows, and only they have details.
async function detailOf(row) {
  const number = Math.floor(row / table.chunk), node = one(`#chunk-${number}`);
  if (!node) return table.further[row];
  if (!chunks.has(number)) chunks.set(number, unpack(node));
  return (await chunks.get(number))[row % table.chunk];
}

const badge = (row) => html("span", { class: `badge ${table.verdict[row]}` }, table.verdict[row]);
const aside = (text) => html("p", { class: "muted" }, text);
const command = ([name, text]) => html("div", { class: "command" },
  html("span", {}, table.captions[name]), html("code", {}, text), html("button", { class: "copy" }, "Copy"));

function brief(row) {
  const failed = table.group[row] >= 0;
  return [
    html("code", {}, table.op[row]),
    html("p", { class: "reason" }, table.reason[row] || "It gave the same result."),
    aside(failed ? "Its details did not fit into this page. Select it with -k to see them." : "This case passes."),
  ];
}

function full(detail) {
  const { call, source, code, module, excuse, reason, details, drifted, commands, pictures } = detail;
  const where = [source, code].filter(Boolean).join("  ");
  return [
    html("div", { class: "mono" },
      html("div", {}, call),
      where && html("div", { class: "muted" }, html("b", {}, source), " ", code),
      module && html("div", { class: "muted" }, "in module ", module)),
    html("p", { class: "reason" }, reason),
    excuse && html("p", {}, "It passes by a rule: ", excuse),
    drifted && aside("Its inputs already differed, so the cause may lie in an earlier call."),
    pictures?.what && html("div", { class: "pictures" }, charts(pictures)),
    pictures === false && aside("Its pictures did not fit into this page. Select it with -k to see them."),
    details && html("pre", {}, details),
    html("div", {}, Object.entries(commands).map(command)),
  ];
}

async function detailView(row) {
  if (row === undefined) return [aside("No case matches.")];
  const detail = await detailOf(row);
  return [html("h3", {}, badge(row), table.title[row]), ...(detail ? full(detail) : brief(row))].filter(Boolean);
}
