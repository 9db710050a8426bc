// What every picture is made of.
const HEIGHT = 168, LEFT = 44, TOP = 16, BOTTOM = HEIGHT - 34;
const LETTER = 7; // pixels, which no digit of a label exceeds

const label = (x, y, text, anchor = "middle", style = "") => svg("text", { x, y, "text-anchor": anchor, class: style }, text);
const rule = (x1, y1, x2, y2, style = "rule") => svg("line", { x1, y1, x2, y2, class: style });
const band = (x, width, style, ...children) => svg("rect", { x, y: TOP, width, height: BOTTOM - TOP, class: style }, children);
const target = (x, width, text) => band(x, width, "target", svg("title", {}, text));
const key = (style, text) => html("span", { class: style }, text);

function short(number, digits = 3) {
  const size = Math.abs(number), rounded = Number(number.toPrecision(digits));
  return size && (size < 1e-3 || size >= 1e5) ? rounded.toExponential().replace("e+", "e") : String(rounded);
}

function figure(title, width, parts, legend) {
  const picture = svg("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": title }, parts);
  return html("figure", {}, html("figcaption", {}, title), picture, html("div", { class: "legend" }, legend));
}

// Adds a line that says what lies under the pointer, or else `resting`.
function withReadout(drawn, resting, textAt) {
  const picture = drawn.querySelector("svg"), readout = html("div", { class: "readout" }, resting);
  const point = (event) => (readout.textContent = textAt(pointIn(picture, event)) || resting);
  picture.addEventListener("pointermove", point);
  picture.addEventListener("pointerdown", point);
  picture.addEventListener("mouseleave", () => (readout.textContent = resting));
  drawn.append(readout);
  return drawn;
}

const pointIn = (picture, { clientX, clientY }) => new DOMPoint(clientX, clientY).matrixTransform(picture.getScreenCTM().inverse());

// The scale is logarithmic, so that one element among millions still shows. Zero lies on the base line.
function heights(least, most, right) {
  const low = Math.log10(least) - 0.4, high = Math.max(Math.log10(most), low + 1);
  const y = (value) => (value > 0 ? BOTTOM - (Math.max(Math.log10(value) - low, 0) / (high - low)) * (BOTTOM - TOP) : BOTTOM);
  const parts = [rule(LEFT, BOTTOM, right, BOTTOM)];
  for (let power = Math.floor(low); power <= high; power += Math.ceil((high - low) / 5)) {
    for (const tick of (high - low < 2 ? [1, 2, 5] : [1]).map((factor) => factor * 10 ** power)) {
      const isOnAxis = y(tick) >= TOP - 0.5 && y(tick) < BOTTOM - 4, isFraction = least >= 1 && tick < 1;
      if (isOnAxis && !isFraction) parts.push(rule(LEFT, y(tick), right, y(tick)), label(LEFT - 4, y(tick) + 4, short(tick), "end"));
    }
  }
  return [y, parts];
}

// Labels under the base line. Each stays inside the picture, and one that would touch another is left out.
function ticks(marks, width) {
  const taken = [];
  return marks.flatMap(([x, text]) => {
    const half = (LETTER * text.length) / 2, middle = Math.min(Math.max(x, half), width - half);
    if (taken.some(([other, reach]) => Math.abs(other - middle) < half + reach + 6)) return [];
    taken.push([middle, half]);
    return [rule(x, BOTTOM, x, BOTTOM + 3), label(middle, BOTTOM + 14, text)];
  });
}

function evenTicks(low, high, most, least) {
  const rough = Math.max(high / most - low / most, least), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999), first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step);
}
