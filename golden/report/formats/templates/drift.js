// How far two runs of a program lie apart, by module in the order of running, and by step.
const STEP_SERIES = ["results", "gradients", "weights"];

function errorHeights(errors, right) {
  const seen = errors.filter((error) => error > 0);
  const [y, parts] = seen.length ? heights(seen.reduce((a, b) => Math.min(a, b)), seen.reduce((a, b) => Math.max(a, b)), right) : heights(1e-7, 1e-6, right);
  return [y, [...parts, label(LEFT, TOP - 5, "relative error", "start"), seen.length < errors.length && label(LEFT - 4, BOTTOM + 4, "0", "end")]];
}

// Even places for so many things: where each lies, and which one lies at a point.
function places(count, right) {
  const step = (right - LEFT) / count;
  return [(at) => LEFT + (at + 0.5) * step, ({ x }) => Math.min(Math.max(Math.floor((x - LEFT) / step), 0), count - 1), step];
}

const curve = (points, style) => svg("polyline", { points: points.join(" "), class: `curve ${style}` });
const dot = ([cx, cy], r, style) => svg("circle", { cx, cy, r, class: style });

function moduleChart(modules, width) {
  const rows = [false, true].flatMap((backward) => modules.filter((row) => row.is_backward === backward));
  const right = width - 8, [x, nearest, step] = places(rows.length, right);
  const [y, parts] = errorHeights(rows.flatMap((row) => [row.error, row.limit]), right);
  for (const [backward, name] of [[false, "forward"], [true, "backward"]]) {
    const points = (field) => rows.flatMap((row, at) => (row.is_backward === backward ? [[x(at), y(row[field])]] : []));
    const errors = points("error");
    if (!errors.length) continue;
    const start = errors[0][0] - step / 2;
    parts.push(rule(start, TOP, start, BOTTOM + 16), label(Math.min(start + 5, width - 80), BOTTOM + 14, `${name} →`, "start"));
    parts.push(curve(points("limit"), "allowed"), curve(errors, "results"), step > 5 && errors.map((point) => dot(point, 2, "results")));
  }
  parts.push(rows.map((row, at) => row.at_fault && dot([x(at), y(row.error)], 4, "fault")));
  parts.push(label((LEFT + right) / 2, HEIGHT - 5, "modules, in the order of running"));
  const text = ({ module, is_backward, step, error, limit }) =>
    `${module}, ${is_backward ? "backward" : "forward"}, step ${whole(step)}: error ${short(error, 2)}, allowed ${short(limit, 2)}`;
  const faults = rows.filter((row) => row.at_fault);
  const legend = [key("results", "error"), key("allowed", "allowed"), faults.length && key("fault", `${whole(faults.length)} at fault`)];
  const drawn = figure("Error by layer", width, parts, legend), picture = drawn.querySelector("svg");
  picture.classList.add("linked");
  picture.addEventListener("click", (event) => {
    const { title } = rows[nearest(pointIn(picture, event))];
    if (title) location.hash = encodeURIComponent(title);
  });
  return withReadout(drawn, "Point at a module for its figures, and click it for its case.", (point) => text(rows[nearest(point)]));
}

function stepChart(steps, width) {
  const series = STEP_SERIES.filter((name) => name === "results" || steps.some((row) => row[name] > 0));
  const right = width - 8, [x, nearest, step] = places(steps.length, right);
  const [y, parts] = errorHeights(steps.flatMap((row) => series.map((name) => row[name])), right);
  for (const [at, name] of series.entries()) {
    const radius = 2.5 + 1.5 * (series.length - 1 - at); // so that a later series leaves a rim where two coincide
    const points = steps.map((row, place) => [x(place), y(row[name])]);
    parts.push(curve(points, name), step > 5 && points.map((point) => dot(point, radius, name)));
  }
  parts.push(ticks(evenTicks(0, steps.length - 1, width / 60, 1).map((at) => [x(at), whole(steps[at].first)]), width));
  parts.push(label((LEFT + right) / 2, HEIGHT - 5, "step"));
  const text = (row) => `${row.first === row.last ? `step ${whole(row.first)}` : `steps ${whole(row.first)} to ${whole(row.last)}`}: `
    + series.map((name) => `${name} ${short(row[name], 2)}`).join(", ");
  const drawn = figure("Largest error by step", width, parts, series.map((name) => key(name, name)));
  return withReadout(drawn, "", (point) => text(steps[nearest(point)]));
}

function showDrift({ modules, steps }) {
  const card = one("#drift"), width = card.clientWidth - 32;
  filled(card, {}, [modules.length && moduleChart(modules, width), steps.length > 1 && stepChart(steps, width)]);
  card.hidden = !card.children.length;
}
