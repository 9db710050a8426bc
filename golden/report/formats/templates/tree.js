// The modules of a program. Those round the chosen case unfold by themselves.
class ModuleTree {
  unfolded = new Set(table.modules.filter(({ depth }) => depth === 0).map(({ path }) => path));

  constructor() {
    one("#modules tbody").addEventListener("click", ({ target }) => {
      const path = target.dataset.fold;
      if (path === undefined) return;
      if (!this.unfolded.delete(path)) this.unfolded.add(path);
      this.draw();
    });
  }

  show(current, scope) {
    Object.assign(this, { current, scope });
    for (const { path } of table.modules) if (current?.startsWith(`${path}.`)) this.unfolded.add(path);
    this.draw();
  }

  // The focus stays on its button, though every line is made anew.
  draw() {
    let hiddenBelow = Infinity;
    const shown = table.modules.filter(({ path, depth }) => {
      if (depth > hiddenBelow) return false;
      hiddenBelow = this.unfolded.has(path) ? Infinity : depth;
      return true;
    });
    const focused = all("#modules button").indexOf(document.activeElement);
    one("#modules tbody").replaceChildren(...shown.map((module) => this.line(module)));
    all("#modules button")[focused]?.focus();
  }

  line({ path, name, depth, inner, forward, backward, steps }) {
    const tally = ({ cases, failed }) => html("td", {}, failed ? [html("b", {}, whole(failed)), ` of ${whole(cases)}`] : cases && whole(cases));
    const head = html("th", {},
      inner && html("button", { "data-fold": path, "aria-expanded": this.unfolded.has(path), "aria-label": `The modules in ${path}` }),
      html("button", { "data-module": path, class: path ? "mono" : "muted", title: path }, path ? name : "outside any module"));
    head.style.setProperty("--depth", depth);
    return html("tr", { "aria-current": path === (this.scope ?? this.current) }, head, tally(forward), tally(backward),
      html("td", {}, forward.failed || backward.failed ? html("b", {}, steps) : steps));
  }
}
