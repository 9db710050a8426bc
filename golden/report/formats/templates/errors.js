// How large a tensor's errors are, and where they lie.
const LEVELS = ["same", "within tolerance", "up to 10×", "up to 1000×", "over 1000×", "NaN or inf"];
const EXACT_LEVELS = ["same", "a subnormal", "off by up to 10", "off by up to 1000", "off by more", "NaN or inf"];

function errorChart({ first, steps, within, off, same, nonfinite, exact }, width) {
  const right = width - 6, start = LEFT + 52, end = right - (nonfinite ? 56 : 14);
  const span = [(first - 1) / steps, (first + off.length - 1) / steps];
  const low = Math.floor(Math.min(span[0], exact ? Infinity : -1)), high = Math.ceil(Math.max(span[1], exact ? low + 1 : 1));
  const x = (power) => start + ((power - low) / (high - low)) * (end - start);
  // Over a wide span, bins join into bars that can be seen. No bar straddles the tolerance.
  const joined = Math.ceil(((high - low) * steps) / 40);
  const bars = [within, off].map((counts) => counts.reduce((found, count, at) => {
    const number = Math.ceil((first + at) / joined);
    return found.set(number, (found.get(number) ?? 0) + count);
  }, new Map()));
  const [y, parts] = heights(1, Math.max(same, nonfinite, ...bars.flatMap((counts) => [...counts.values()])), right);
  const bar = (left, across, count, level, text) => count && [
    svg("rect", { x: left, y: y(count), width: Math.max(across - 0.5, 2), height: BOTTOM - y(count), class: `level-${level}` }),
    target(left, across, `${whole(count)} ${text}`),
  ];
  parts.push(bar(LEFT + 6, 16, same, 0, "the same"), label(LEFT + 12, BOTTOM + 14, "same"));
  if (nonfinite) parts.push(bar(right - 22, 16, nonfinite, 5, "where NaN or inf does not match"), label(right, BOTTOM + 14, "NaN", "end"), label(right, BOTTOM + 26, "or inf", "end"));
  bars.forEach((counts, isOff) => counts.forEach((count, number) => {
    const from = Math.max(((number - 1) * joined) / steps, low), to = Math.min((number * joined) / steps, high);
    const level = !isOff ? 1 : to <= 1 ? 2 : to <= 3 ? 3 : 4;
    parts.push(bar(x(from), x(to) - x(from), count, level, `from ${short(10 ** from, 2)} to ${short(10 ** to, 2)}`));
  }));
  const stride = Math.ceil(((high - low) * 42) / (end - start));
  const powers = Array.from({ length: high - low + 1 }, (_, at) => low + at).filter((power) => power % stride === 0);
  parts.push(ticks(powers.map((power) => [x(power), short(10 ** power)]), width));
  if (!exact) parts.push(rule(x(0), TOP - 3, x(0), BOTTOM, "limit"), label(Math.min(x(0), width - 30), TOP - 5, "tolerance", "middle", "strong"));
  parts.push(label((start + end) / 2, HEIGHT - 5, exact ? "error (none is allowed)" : "error ÷ tolerance"));
  return figure("How large the errors are", width, parts, `${whole(same)} same, ${whole(sum(within))} within tolerance, ${whole(sum(off) + nonfinite)} off`);
}

function errorMap({ shape, repeats, wrapped, width: length, cell: [down, across], columns, levels }, exact, width) {
  const rows = levels.length / columns, size = shape.reduce((a, b) => a * b, 1), names = exact ? EXACT_LEVELS : LEVELS;
  const index = (flat) => shape.reduceRight(([rest, found], n) => [Math.floor(rest / n), [rest % n, ...found]], [flat, []])[1];
  const position = (flat) => `[${index(flat).join(", ")}]`;
  const w = Math.min((width - 2) / columns, 48), h = Math.min((BOTTOM + 14 - TOP) / rows, rows > 1 ? 48 : 96);
  const right = w * columns, bottom = TOP + h * rows, gap = Math.min(w, h) > 9 ? 1 : 0;
  const paths = names.map(() => "");
  [...levels].forEach((level, at) => {
    if (level !== ".") paths[level] += `M${(at % columns) * w} ${TOP + Math.floor(at / columns) * h}h${w - gap}v${h - gap}h${gap - w}z`;
  });
  const last = position(size - 1), narrow = right < LETTER * last.length;
  const parts = [
    svg("g", { class: "cells" }, paths.map((d, level) => d && svg("path", { d, class: `level-${level}` }))),
    label(0, TOP - 5, position(0), "start"),
    size > 1 && label(narrow ? 0 : right, bottom + 14, last, narrow ? "start" : "end"),
  ];

  function cellAt({ x, y }) {
    const row = Math.floor((y - TOP) / h), column = Math.floor(x / w), name = names[levels[row * columns + column]];
    if (!name || column < 0 || column >= columns) return "";
    const lastRow = Math.min((row + 1) * down, Math.ceil(size / length)) - 1, lastColumn = Math.min((column + 1) * across, length) - 1;
    const from = row * down * length + column * across, to = Math.min(lastRow * length + lastColumn, size - 1);
    return from === to ? `${position(from)}: ${name}` : `${position(from)} to ${position(to)}, at worst: ${name}`;
  }

  const layout = wrapped ? rows > 1 && `${whole(length)} elements to a row` : "the last dimension runs across";
  const note = [layout, down * across > 1 && `${whole(down * across)} to a cell`].filter(Boolean).join("; ");
  const title = `Where they lie in [${shape.join(", ")}]${repeats > 1 ? `, repeated ${whole(repeats)} times` : ""}`;
  return withReadout(figure(title, width, parts, names.map((name, level) => paths[level] && key(`level-${level}`, name))), note, cellAt);
}
