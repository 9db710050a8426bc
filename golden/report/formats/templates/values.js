// The two sides' values over each other, and two rates side by side.
const SIDES = ["recorded", "replayed"]; // their styles. A check calls them otherwise
const NARROWEST_MARK = 5; // pixels

function decadeTicks(bend) {
  const first = Math.ceil(Math.log10(bend));
  return [0, ...Array.from({ length: 309 - first }, (_, at) => [10 ** (first + at), -(10 ** (first + at))]).flat()];
}

function markedBand([from, to]) {
  const across = Math.max(to - from, NARROWEST_MARK);
  return band((from + to - across) / 2, across, "marked");
}

function valueChart({ title, low, high, bend, unit, whole: integers, recorded, replayed, nonfinite, shares, marks = [] }, width) {
  const right = width - 12, bars = recorded.length, step = (right - LEFT) / bars;
  // A fingerprint's two sides rest on different numbers of draws, so they are drawn as shares.
  const counts = [recorded, replayed], totals = counts.map((side, at) => sum(side) + nonfinite[at]);
  const sides = counts.map((side, at) => side.map((count) => (shares ? count / totals[at] : count)));
  const seen = sides.flat().filter((value) => value > 0);
  const [y, parts] = heights(Math.min(...seen), Math.max(...seen), right);
  const unbent = (place) => (bend ? bend * Math.sinh(place) : place), valueAt = (bar) => unbent(low + ((high - low) * bar) / bars);
  const xOf = (place) => LEFT + ((place - low) / (high - low)) * (right - LEFT);
  const digits = bend ? 3 : Math.min(3 + Math.max(0, Math.ceil(Math.log10(Math.max(-low, high) / (high - low)))), 17);
  parts.unshift(marks.map((span) => markedBand(span.map(xOf))));
  sides.forEach((side, at) => {
    parts.push(svg("path", { d: `M${LEFT} ${BOTTOM}${side.map((value) => `V${y(value)}h${step}`).join("")}V${BOTTOM}`, class: SIDES[at] }));
  });
  const labels = (bend ? decadeTicks(bend) : evenTicks(low, high, width / 60, integers ? 1 : 0))
    .map((tick) => [xOf(bend ? Math.asinh(tick / bend) : tick), short(tick, digits)]);
  parts.push(ticks(labels.filter(([x]) => x >= LEFT - 1 && x <= right + 1), width));
  recorded.forEach((_, bar) => {
    const range = integers ? short(valueAt(bar + 0.5), 15) : `${short(valueAt(bar), digits)} to ${short(valueAt(bar + 1), digits)}`;
    parts.push(target(LEFT + bar * step, step, `${range}: ${table.sides.map((name, at) => `${name} ${whole(counts[at][bar])}`).join(", ")}`));
  });
  parts.push(label((LEFT + right) / 2, HEIGHT - 5, [unit, bend && "logarithmic away from 0"].filter(Boolean).join(", ")));
  parts.push(label(LEFT, TOP - 5, shares ? "share" : "elements", "start"));
  const legend = SIDES.map((name, at) =>
    key(name, [table.sides[at], shares && `${whole(totals[at])} counted`, nonfinite[at] && `${whole(nonfinite[at])} NaN or inf`].filter(Boolean).join(", ")));
  return figure(title, width, parts, [...legend, marks.length && key("marked", "the range that changed")]);
}

function rateChart({ title, shares, texts }, width) {
  const most = Math.max(...shares), thickness = 30;
  const parts = SIDES.map((name, at) => {
    const top = TOP + 22 + at * 62;
    return [
      label(0, top - 6, `${table.sides[at]}: ${texts[at]}`, "start", "strong"),
      svg("rect", { x: 1, y: top, width: Math.max((shares[at] / most) * (width - 2), 1), height: thickness, class: name }),
    ];
  });
  return figure(`How often: ${title}`, width, parts, "");
}
