// Every control changes the address, and the page shows what the address says.
one("#cases").hidden = one("#detail").hidden = false;
const search = one("#search"), list = new CaseList(), tree = table.modules.length ? new ModuleTree() : null;
let view, chosen, selected = {}, typing = false;

function select(wanted) {
  const settings = settingsOf(wanted);
  if (settings !== selected.settings) selected = { settings, ...selection(wanted) };
  return selected.rows;
}

const firstOf = (rows) => (rows.includes(table.first) ? table.first : rows.find(fails) ?? rows[0]);

function scopeText({ group, op, dtype, module }) {
  if (op !== null) return all("#support [data-op]").find(({ dataset }) => dataset.op === op && dataset.dtype === (dtype ?? undefined))?.title ?? op;
  if (module !== null) return module ? `in module ${module}` : "outside any module";
  return group !== null ? `group ${Number(group) + 1} of What changed` : "";
}

function showControls() {
  const scope = selected.widened ? "" : scopeText(view);
  const pressed = {
    show: ({ show }) => !scope && show === (selected.widened ? "all" : view.show),
    group: ({ group }) => group === view.group,
    op: ({ op, dtype = null }) => op === view.op && dtype === view.dtype,
  };
  for (const [name, test] of Object.entries(pressed)) {
    for (const button of all(`[data-${name}]`)) button.ariaPressed = test(button.dataset);
  }
  for (const button of all("[data-sort]")) button.dataset.order = { [button.dataset.sort]: "up", [`-${button.dataset.sort}`]: "down" }[view.sort] ?? "";
  if (search.value !== view.filter) search.value = view.filter;
  one("#found").textContent = counted(selected.rows.length, "case");
  one("#scope span").textContent = scope;
  one("#scope").hidden = !scope;
}

async function show() {
  view = viewAt(location.hash);
  const named = table.title.indexOf(view.id);
  if (named >= 0 && !select(view).includes(named)) view = { ...USUAL, id: view.id, sort: view.sort, show: fails(named) ? "failed" : "all" };
  const shown = view, rows = select(view);
  chosen = named >= 0 ? named : view.id ? undefined : firstOf(rows);
  showControls();
  list.show(rows, chosen);
  tree?.show(table.module[chosen], view.module);
  const detail = chosen === undefined ? nothingView(view.id) : await detailView(chosen);
  if (view === shown) one("#detail").replaceChildren(...detail);
}

// Each change is a step for Back, but a word typed into the filter is only one.
function go(changes) {
  const address = addressOf({ ...view, ...changes }), continues = typing && "filter" in changes;
  typing = "filter" in changes && document.activeElement === search;
  if (address !== location.hash) history[continues ? "replaceState" : "pushState"](null, "", address);
  return show();
}

// Other settings, with the chosen case if they still list it.
function refine(changes, kept = chosen) {
  const rows = select({ ...view, ...changes });
  return go({ ...changes, id: table.title[rows.includes(kept) ? kept : rows.find(fails) ?? rows[0]] ?? "" });
}

// On a narrow screen the panes lie under each other.
function reveal(node) {
  const { top } = node.getBoundingClientRect();
  if (top < 0 || top > innerHeight * 0.8) node.scrollIntoView();
}

async function narrow(scope) {
  await refine({ ...NO_SCOPE, filter: "", ...scope }, null);
  reveal(one("#cases"));
}

const ACTIONS = {
  show: ({ show }) => narrow({ show }),
  group: ({ group }) => narrow({ show: "failed", group: group === view.group ? null : group }),
  op: ({ op, dtype = null }) => narrow({ show: "all", op, dtype }),
  module: ({ module }) => narrow({ show: "all", module }),
  sort: ({ sort }) => refine({ sort: sort === view.sort ? `-${sort}` : sort }),
  row: ({ row }) => go({ id: table.title[row] }).then(() => reveal(one("#detail"))),
  unfold: ({ unfold }) => one(unfold).classList.add("unfolded"),
};

document.addEventListener("click", (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  for (const [name, act] of Object.entries(ACTIONS)) {
    const control = event.target.closest(`[data-${name}]`);
    if (!control) continue;
    event.preventDefault();
    act(control.dataset);
  }
  if (event.target.closest("a")?.hash === location.hash) reveal(one("#detail")); // the address does not change
});

function move(step) {
  const row = selected.rows[selected.rows.indexOf(chosen) + step];
  if (row !== undefined) go({ id: table.title[row] });
}

const toList = () => list.pane.focus();
const KEYS = { j: () => move(1), k: () => move(-1), "/": () => search.focus() };
const LIST_KEYS = { ...KEYS, ArrowDown: KEYS.j, ArrowUp: KEYS.k };
const FILTER_KEYS = { Enter: toList, Escape: toList, ArrowDown: () => { toList(); move(1); } };

document.addEventListener("keydown", (event) => {
  const act = (event.target === search ? FILTER_KEYS : list.pane.contains(event.target) ? LIST_KEYS : KEYS)[event.key];
  if (!act || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  event.preventDefault();
  act();
});

async function follow() {
  typing = false;
  await show();
  if (view.id) reveal(one("#detail"));
}

search.addEventListener("input", () => refine({ filter: search.value }));
addEventListener("hashchange", follow);
history.scrollRestoration = "manual";
if (table.drift) showDrift(table.drift);
await follow();
