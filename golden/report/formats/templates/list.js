// The list of cases. It holds only a stretch of its rows, so that it is as quick for 200,000 as for 200.
const PAGE = 200;

class CaseList {
  body = one("#cases tbody");
  pane = one("#cases .scroll");
  rows = [];
  from = 0;
  to = 0;

  constructor() {
    one("#earlier").addEventListener("click", () => this.extend(this.from - PAGE, this.to));
    one("#more").addEventListener("click", () => this.extend(this.from, this.to + PAGE));
  }

  line(row) {
    return html("tr", { "data-row": row }, html("td", {},
      html("a", { class: "mono", href: `#${encodeURIComponent(table.title[row])}`, tabindex: -1 }, table.title[row]),
      html("div", { class: "muted brief" }, badge(row), " ", table.reason[row] || table.op[row])));
  }

  extend(from, to) {
    const lines = (start, end) => this.rows.slice(start, end).map(this.line);
    from = Math.max(from, 0);
    this.body.prepend(...lines(from, this.from));
    this.body.append(...lines(this.to, to));
    Object.assign(this, { from, to });
    one("#earlier").hidden = from === 0;
    one("#more").hidden = to >= this.rows.length;
  }

  show(rows, row) {
    const place = Math.max(rows.indexOf(row), 0);
    if (rows !== this.rows || place < this.from || place >= this.to) {
      const from = place - (place % PAGE);
      Object.assign(this, { rows, from, to: from });
      this.body.replaceChildren();
      this.extend(from, from + PAGE);
      this.pane.scrollTop = 0;
    }
    one("#cases [aria-current]")?.removeAttribute("aria-current");
    const line = one(`tr[data-row="${row}"]`);
    if (!line) return;
    line.setAttribute("aria-current", true);
    const [inner, outer] = [line, this.pane].map((node) => node.getBoundingClientRect());
    this.pane.scrollTop += Math.min(Math.max(inner.bottom - outer.bottom, 0), inner.top - outer.top);
  }
}
