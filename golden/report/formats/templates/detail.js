// One case in full.
const NARROWEST_PICTURE = 270, WIDEST_PICTURE = 560, PICTURE_GAP = 18; // as in the style sheet

const badge = (row) => html("span", { class: `badge ${table.verdict[row]}` }, table.verdict[row]);
const aside = (text) => html("p", { class: "muted" }, text);
const command = ([name, text]) => html("div", { class: "command" },
  html("span", {}, table.captions[name]), html("code", {}, text), html("button", { class: "copy" }, "Copy"));

function charts({ errors, map, values, rates }) {
  const count = [errors, map, values, rates].filter(Boolean).length, room = one("#detail").clientWidth - 32 + PICTURE_GAP;
  const across = Math.max(Math.min(count, Math.floor(room / (NARROWEST_PICTURE + PICTURE_GAP))), 1);
  const width = Math.min(Math.floor(room / across) - PICTURE_GAP, WIDEST_PICTURE);
  const drawn = [errors && errorChart(errors, width), map && errorMap(map, errors.exact, width), values && valueChart(values, width), rates && rateChart(rates, width)];
  return count && html("div", { class: "pictures" }, drawn);
}

function place(row) {
  const { call, op, source, code, module, step } = table;
  const isFirst = table.program && fails(row) && row === table.first;
  const when = [module[row] && `in module ${module[row]}`, table.program && step[row] !== null && `step ${whole(step[row])}`].filter(Boolean).join(", ");
  return html("div", { class: "mono" },
    html("div", {}, call[row] || [op[row], table.dtype[row]].filter(Boolean).join(" in ")),
    source[row] && html("div", { class: "muted" }, html("b", {}, source[row]), " ", code[row]),
    when && html("div", { class: "muted" }, when, isFirst && [": ", html("mark", {}, "the first call at fault")]));
}

function standing(row) {
  const skipped = table.verdict[row] === "skipped", excuse = table.excuse[row];
  if (fails(row)) return skipped && aside("This case was not judged, and that fails the run.");
  if (skipped) return aside(`This case was not judged. ${excuse ? `A rule allows that: ${excuse}` : "It does not count as passed."}`);
  return aside(excuse ? `It passes by a rule: ${excuse}` : "This case passes.");
}

function evidence({ details, drifted, commands, pictures }) {
  return [
    drifted && aside("Its inputs already differed, so the cause may lie in an earlier call."),
    pictures && charts(pictures),
    pictures === false && aside("Its pictures did not fit into this page. Select it with -k to see them."),
    details && html("pre", {}, details),
    Object.keys(commands).length && html("div", {}, Object.entries(commands).map(command)),
  ];
}

async function detailView(row) {
  const detail = await detailOf(row);
  return [
    html("h3", {}, badge(row), table.title[row]),
    place(row),
    html("p", { class: "reason" }, detail?.reason || table.reason[row] || "It gave the same result."),
    standing(row),
    ...(detail ? evidence(detail) : [fails(row) && aside("Its details did not fit into this page. Select it with -k to see them.")]),
  ].filter(Boolean);
}

function nothingView(id) {
  if (!id) return [aside("No case matches.")];
  return [html("p", { class: "reason" }, "This report has no case ", html("code", {}, id), "."), aside("Choose one from the list.")];
}
