const HEIGHT = 190, LEFT = 42, TOP = 16, BOTTOM = HEIGHT - 36;
const LEVELS = ["same", "within tolerance", "up to 10×", "up to 1000×", "over 1000×", "NaN or inf"];
const EXACT_LEVELS = ["same", "a subnormal", "off by up to 10", "up to 1000", "more", "NaN or inf"];

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const label = (x, y, text, anchor = "middle", style = "") => svg("text", { x, y, "text-anchor": anchor, class: style }, text);
const rule = (x1, y1, x2, y2, style = "rule") => svg("line", { x1, y1, x2, y2, class: style });
const target = (x, width, text) =>
  svg("rect", { x, y: TOP, width, height: BOTTOM - TOP, class: "target" }, svg("title", {}, text));
const key = (style, text) => html("span", { class: style }, text);

function short(number, digits = 3) {
  const size = Math.abs(number), rounded = Number(number.toPrecision(digits));
  return size && (size < 1e-3 || size >= 1e5) ? rounded.toExponential().replace("e+", "e") : String(rounded);
}

function figure(title, width, parts, legend) {
  const picture = svg("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": title }, parts);
  return html("figure", {}, html("figcaption", {}, title), picture, html("div", { class: "legend" }, legend));
}

// The scale is logarithmic, so that one element among millions still shows.
function heights(least, most, right) {
  const low = Math.log10(least) - 0.4, high = Math.max(Math.log10(most), low + 1);
  const y = (value) => (value > 0 ? BOTTOM - (Math.max(Math.log10(value) - low, 0) / (high - low)) * (BOTTOM - TOP) : BOTTOM);
  const parts = [rule(LEFT, BOTTOM, right, BOTTOM)];
  for (let power = Math.floor(low); power <= high; power += Math.ceil((high - low) / 5)) {
    for (const tick of (high - low < 2 ? [1, 2, 5] : [1]).map((factor) => factor * 10 ** power)) {
      if (tick >= least * 0.999 && y(tick) >= TOP - 0.5) parts.push(rule(LEFT, y(tick), right, y(tick)), label(LEFT - 5, y(tick) + 4, short(tick), "end"));
    }
  }
  return [y, parts];
}

function errorChart({ first, steps, counts, same, nonfinite, exact }, width) {
  const right = width - 6, start = LEFT + 48, end = right - (nonfinite ? 50 : 10);
  const [y, parts] = heights(1, Math.max(same, nonfinite, ...counts), right);
  const span = [(first - 1) / steps, (first + counts.length - 1) / steps];
  const low = Math.floor(Math.min(span[0], exact ? Infinity : -1)), high = Math.ceil(Math.max(span[1], exact ? low + 1 : 1));
  const x = (power) => start + ((power - low) / (high - low)) * (end - start);
  const bar = (left, across, count, level, text) => count && [
    svg("rect", { x: left, y: y(count), width: Math.max(across - 0.5, 2), height: BOTTOM - y(count), class: `level-${level}` }),
    target(left, across, `${whole(count)} ${text}`),
  ];
  parts.push(bar(LEFT + 6, 16, same, 0, "the same"), label(LEFT + 12, BOTTOM + 14, "same"));
  if (nonfinite) parts.push(bar(right - 22, 16, nonfinite, 5, "where NaN or inf does not match"), label(right + 4, BOTTOM + 14, "NaN", "end"), label(right + 4, BOTTOM + 26, "or inf", "end"));
  let off = nonfinite;
  // Over a wide span, bins join into bars that can be seen. No bar straddles the tolerance.
  const joined = Math.ceil(((high - low) * steps) / 40), bars = new Map();
  counts.forEach((count, at) => {
    const number = Math.ceil((first + at) / joined);
    bars.set(number, (bars.get(number) ?? 0) + count);
  });
  for (const [number, count] of bars) {
    const from = Math.max(((number - 1) * joined) / steps, low), to = Math.min((number * joined) / steps, high);
    const level = to <= 0 && !exact ? 1 : to <= 1 ? 2 : to <= 3 ? 3 : 4;
    if (level > 1) off += count;
    parts.push(bar(x(from), x(to) - x(from), count, level, `from ${short(10 ** from, 2)} to ${short(10 ** to, 2)}`));
  }
  const stride = Math.ceil(((high - low) * 42) / (end - start));
  for (let power = Math.ceil(low / stride) * stride; power <= high; power += stride) {
    parts.push(rule(x(power), BOTTOM, x(power), BOTTOM + 3), label(x(power), BOTTOM + 14, short(10 ** power)));
  }
  if (!exact) parts.push(rule(x(0), TOP - 3, x(0), BOTTOM, "limit"), label(x(0), TOP - 6, "tolerance", "middle", "strong"));
  parts.push(label((start + end) / 2, HEIGHT - 6, exact ? "error (none is allowed)" : "error ÷ tolerance"));
  const within = sum(counts) + nonfinite - off;
  return figure("How large the errors are", width, parts, `${whole(same)} same, ${whole(within)} within tolerance, ${whole(off)} off`);
}

function errorMap({ shape, repeats, wrapped, width: length, cell: [down, across], columns, levels }, exact, width) {
  const rows = levels.length / columns, size = shape.reduce((a, b) => a * b, 1), names = exact ? EXACT_LEVELS : LEVELS;
  const index = (flat) => shape.reduceRight(([rest, found], n) => [Math.floor(rest / n), [rest % n, ...found]], [flat, []])[1];
  const position = (flat) => `[${index(flat).join(", ")}]`;
  const w = Math.min((width - 2) / columns, 48), h = Math.min((BOTTOM - TOP) / rows, rows > 1 ? 48 : 96);
  const right = w * columns, bottom = TOP + h * rows, gap = Math.min(w, h) > 9 ? 1 : 0;
  const paths = names.map(() => "");
  [...levels].forEach((level, at) => {
    if (level !== ".") paths[level] += `M${(at % columns) * w} ${TOP + Math.floor(at / columns) * h}h${w - gap}v${h - gap}h${gap - w}z`;
  });
  const note = wrapped ? (rows > 1 ? `${whole(length)} elements to a row` : "") : "the last dimension runs across";
  const last = position(size - 1), narrow = right < 7 * last.length;
  const pointed = label(width - 2, TOP - 5, "", "end", "strong");
  const cells = svg("g", { class: "cells" }, paths.map((d, level) => d && svg("path", { d, class: `level-${level}` })));
  cells.addEventListener("pointermove", ({ clientX, clientY }) => {
    const at = new DOMPoint(clientX, clientY).matrixTransform(cells.getScreenCTM().inverse());
    const row = Math.floor((at.y - TOP) / h), column = Math.floor(at.x / w), name = names[levels[row * columns + column]];
    pointed.textContent = name ? `${position(row * down * length + column * across)} ${name}` : "";
  });
  cells.addEventListener("pointerleave", () => (pointed.textContent = ""));
  const parts = [
    cells, pointed, label(0, TOP - 5, position(0), "start"),
    size > 1 && label(narrow ? 0 : right, bottom + 14, last, narrow ? "start" : "end"),
    label(0, bottom + 30, [note, down * across > 1 && `${whole(down * across)} to a cell`].filter(Boolean).join("; "), "start"),
  ];
  const legend = names.map((name, level) => paths[level] && key(`level-${level}`, name));
  return figure(`Where they lie in [${shape.join(", ")}]${repeats > 1 ? `, repeated ${whole(repeats)} times` : ""}`, width, parts, legend);
}

function evenTicks(low, high, most, least) {
  const rough = Math.max(high / most - low / most, least), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999), first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

function decadeTicks(bend) {
  const first = Math.ceil(Math.log10(bend));
  return [0, ...Array.from({ length: 309 - first }, (_, at) => [10 ** (first + at), -(10 ** (first + at))]).flat()];
}

function valueChart({ low, high, bend, unit, whole: integers, recorded, replayed, nonfinite }, what, width) {
  const right = width - 12, bars = recorded.length, step = (right - LEFT) / bars;
  // A fingerprint's two sides rest on different numbers of draws.
  const shares = !nonfinite, sides = [recorded, replayed].map((side) => side.map((count) => (shares ? count / sum(side) : count)));
  const seen = sides.flat().filter((value) => value > 0), floor = shares ? 1 / Math.max(sum(recorded), sum(replayed)) : 1;
  const [y, parts] = heights(Math.max(Math.min(...seen), floor), Math.max(...seen), right);
  const valueAt = (bar) => { const place = low + ((high - low) * bar) / bars; return bend ? bend * Math.sinh(place) : place; };
  const x = (value) => LEFT + (((bend ? Math.asinh(value / bend) : value) - low) / (high - low)) * (right - LEFT);
  const digits = bend ? 3 : Math.min(3 + Math.max(0, Math.ceil(Math.log10(Math.max(-low, high) / (high - low)))), 17);
  sides.forEach((side, at) => {
    const d = `M${LEFT} ${BOTTOM}${side.map((value) => `V${y(value)}h${step}`).join("")}V${BOTTOM}`;
    parts.push(svg("path", { d, class: ["recorded", "replayed"][at] }));
  });
  const taken = [];
  for (const tick of bend ? decadeTicks(bend) : evenTicks(low, high, width / 60, integers ? 1 : 0)) {
    const at = x(tick), text = short(tick, digits);
    if (!(at >= LEFT - 1 && at <= right + 1) || taken.some((other) => Math.abs(other - at) < 14 + 6 * text.length)) continue;
    taken.push(at);
    parts.push(rule(at, BOTTOM, at, BOTTOM + 3), label(Math.min(at, width - 3.5 * text.length), BOTTOM + 14, text));
  }
  recorded.forEach((_, bar) => {
    const range = integers ? short(valueAt(bar + 0.5), 15) : `${short(valueAt(bar), digits)} to ${short(valueAt(bar + 1), digits)}`;
    const [before, after] = sides.map((side) => (shares ? short(side[bar]) : whole(side[bar])));
    parts.push(target(LEFT + bar * step, step, `${range}: recorded ${before}, replayed ${after}`));
  });
  parts.push(label((LEFT + right) / 2, HEIGHT - 6, unit + (bend ? ", logarithmic away from 0" : "")));
  parts.push(label(LEFT, TOP - 6, shares ? "share of the draws" : "elements", "start"));
  const legend = ["recorded", "replayed"].map((name, at) => key(name, name + (
    shares ? `, ${whole(sum([recorded, replayed][at]))} draws` : nonfinite[at] ? `, and ${whole(nonfinite[at])} NaN or inf` : "")));
  return figure(`Values of ${what}`, width, parts, legend);
}

function charts({ what, errors, map, values }) {
  const width = errors ? 300 : Math.min(760, one("#detail").clientWidth - 32);
  return [errors && errorChart(errors, width), map && errorMap(map, errors.exact, width), values && valueChart(values, what, width)];
}
