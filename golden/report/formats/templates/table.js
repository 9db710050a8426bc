const PAGE = 200;
const every = table.title.map((_, row) => row);
const state = { show: table.group[0] >= 0 ? "failed" : "all", group: -1, sort: "rank", order: 1, rows: [], chosen: undefined };
const body = one("#cases tbody"), list = one("#cases .scroll"), search = one("#search");
const collator = new Intl.Collator("en", { numeric: true });
let texts;

function matching() {
  const { show, group } = state;
  const shown = (row) =>
    group >= 0 ? table.group[row] === group : show === "all" || (show === "failed" ? table.group[row] >= 0 : table.verdict[row] === show);
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length) texts ??= every.map((row) => `${table.title[row]} ${table.op[row]} ${table.reason[row]}`.toLowerCase());
  const fits = (row, word) => (word[0] === "-" && word[1] ? !texts[row].includes(word.slice(1)) : texts[row].includes(word));
  const rows = every.filter((row) => shown(row) && words.every((word) => fits(row, word)));
  const column = table[state.sort];
  if (column) rows.sort((a, b) => (column[a] === column[b] ? 0 : collator.compare(column[a], column[b])));
  return state.order > 0 ? rows : rows.reverse();
}

const address = (row) => `#${encodeURIComponent(table.title[row])}`;

function extend() {
  body.append(...state.rows.slice(body.children.length, body.children.length + PAGE).map((row) =>
    html("tr", { "data-row": row },
      html("td", {}, badge(row)),
      html("td", {},
        html("a", { class: "mono", href: address(row) }, table.title[row]),
        html("div", { class: "muted", title: table.reason[row] }, table.reason[row] || table.op[row])))));
  one("#more").hidden = body.children.length >= state.rows.length;
}

async function choose(row) {
  state.chosen = row;
  one("tr[aria-current]")?.removeAttribute("aria-current");
  const line = one(`tr[data-row="${row}"]`);
  if (line) {
    line.setAttribute("aria-current", true);
    list.scrollTop = Math.min(Math.max(list.scrollTop, line.offsetTop + line.offsetHeight - list.clientHeight), line.offsetTop - 30);
  }
  const view = await detailView(row);
  if (state.chosen === row) one("#detail").replaceChildren(...view);
}

function refresh(wanted) {
  state.rows = matching();
  for (const button of all("[data-show]")) button.setAttribute("aria-pressed", state.group < 0 && button.dataset.show === state.show);
  for (const button of all("[data-group]")) button.setAttribute("aria-pressed", Number(button.dataset.group) === state.group);
  for (const button of all("[data-sort]")) {
    if (button.dataset.sort === state.sort) button.dataset.order = state.order;
    else delete button.dataset.order;
  }
  one("#found").textContent = `${whole(state.rows.length)} ${state.rows.length === 1 ? "case" : "cases"}`;
  body.replaceChildren();
  extend();
  return choose(wanted ?? state.rows[0]);
}

// The address names the chosen case, so that it can be sent to someone.
function open(row) {
  history.replaceState(null, "", address(row));
  choose(row);
}

function follow() {
  const row = table.title.indexOf(new URLSearchParams(`case=${location.hash.slice(1)}`).get("case"));
  if (row >= 0 && !state.rows.includes(row)) {
    Object.assign(state, { show: table.group[row] >= 0 ? "failed" : "all", group: -1 });
    search.value = "";
  }
  return refresh(row >= 0 ? row : undefined);
}

const ACTIONS = {
  show: (show) => Object.assign(state, { show, group: -1 }),
  group: (group) => Object.assign(state, { show: "failed", group: state.group === Number(group) ? -1 : Number(group) }),
  sort: (sort) => Object.assign(state, { sort, order: state.sort === sort ? -state.order : 1 }),
};
for (const [name, act] of Object.entries(ACTIONS)) {
  for (const button of all(`[data-${name}]`)) button.addEventListener("click", () => refresh(void act(button.dataset[name])));
}
search.addEventListener("input", () => refresh());
one("#more").addEventListener("click", extend);
addEventListener("hashchange", follow);
body.addEventListener("click", (event) => {
  event.preventDefault();
  open(Number(event.target.closest("tr").dataset.row));
  if (one("#detail").offsetTop > one("#cases").offsetTop) one("#detail").scrollIntoView(); // on a narrow screen it lies below
});
document.addEventListener("keydown", (event) => {
  const step = { j: 1, k: -1, ...(list.contains(event.target) && { ArrowDown: 1, ArrowUp: -1 }) }[event.key];
  if (event.target === search || event.ctrlKey || event.metaKey || event.altKey || !(step || event.key === "/")) return;
  event.preventDefault();
  if (!step) return search.focus();
  const place = state.rows.indexOf(state.chosen) + step;
  if (place === body.children.length) extend();
  if (state.rows[place] !== undefined) open(state.rows[place]);
});

one(".work").hidden = false;
await follow();
