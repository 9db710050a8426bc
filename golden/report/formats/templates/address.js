// The address holds the whole view, as in #exp%2Ffar?show=all&filter=float16, so that it can be reloaded or sent.
const NO_SCOPE = { group: null, op: null, dtype: null, module: null };
const USUAL = { show: fails(0) ? "failed" : "all", filter: "", sort: table.program && fails(0) ? "position" : "rank", ...NO_SCOPE };

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // typed by hand, with a bare %
  }
}

function viewAt(hash) {
  const [id, ...rest] = hash.slice(1).split("?"), given = new URLSearchParams(rest.join("?"));
  const settings = Object.entries(USUAL).map(([name, usual]) => [name, given.get(name) ?? usual]);
  const view = { id: decoded(id), ...Object.fromEntries(settings) };
  return /^\d+$/.test(view.group) ? view : { ...view, group: null };
}

const settingsOf = (view) =>
  String(new URLSearchParams(Object.keys(USUAL).filter((name) => view[name] !== USUAL[name]).map((name) => [name, view[name]])));
const addressOf = (view) => [`#${encodeURIComponent(view.id)}`, settingsOf(view)].filter(Boolean).join("?");
