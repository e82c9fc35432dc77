// The graph's view. Only what is on the screen is in the document, so its cost does not grow with the model.

const byId = (id) => document.getElementById(id);

/** Strings among `children` become text, never markup. Every name in the model reaches the page this way. */
function filled(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else made.setAttribute(name, value);
  }
  for (const child of children.flat()) made.append(child);
  return made;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("drawing").namespaceURI, tag), attributes, children);

const PLAIN = "#fff";
const stepColour = (index) => `hsl(${(index * 137.5) % 360} 70% 88%)`;
const ending = (text, length) => (text.length > length ? "\u2026" + text.slice(1 - length) : text);
const beginning = (text, length) => (text.length > length ? text.slice(0, length - 1) + "\u2026" : text);

class GraphView {
  static LEAST_ZOOM = 0.1;
  static LEAST_ZOOM_WITH_TEXT = 0.35;

  /** `look` gives a node's fill and classes, and `choose` is told of a click. */
  constructor(nodes, look, choose) {
    Object.assign(this, layOut(nodes), { nodes, look, choose, zoom: 1, scroller: byId("scroller") });
    this.scroller.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(this.scroller);
    this.scroller.addEventListener("pointermove", (event) => {
      if (event.buttons === 1 && event.target === byId("drawing")) this.scroller.scrollBy(-event.movementX, -event.movementY);
    });
    this.scroller.addEventListener("wheel", (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      this.zoomBy(event.deltaY < 0 ? 1.15 : 1 / 1.15);
    }, { passive: false });
  }

  /** What is on the screen, in the layout's units. A graph narrower than the screen is centred. */
  window() {
    const width = this.scroller.clientWidth / this.zoom, height = this.scroller.clientHeight / this.zoom;
    const left = this.scroller.scrollLeft / this.zoom - Math.max(0, width - this.width) / 2;
    return { left, top: this.scroller.scrollTop / this.zoom, width, height };
  }

  centreOn(x, y) {
    Object.assign(byId("extent").style, { width: `${this.width * this.zoom}px`, height: `${this.height * this.zoom}px` });
    this.scroller.scrollTo(x * this.zoom - this.scroller.clientWidth / 2, y * this.zoom - this.scroller.clientHeight / 2);
    this.draw();
  }

  zoomBy(factor) {
    const { left, top, width, height } = this.window();
    this.zoom = Math.min(2, Math.max(GraphView.LEAST_ZOOM, this.zoom * factor));
    this.centreOn(left + width / 2, top + height / 2);
  }

  draw() {
    const { left, top, width, height } = this.window();
    const first = Math.max(0, Math.floor((top - MARGIN) / ROW)), last = Math.ceil((top + height) / ROW);
    const crosses = (a, b) => Math.max(a, b) > left - COLUMN && Math.min(a, b) < left + width + COLUMN;
    const paths = { edge: "", "edge chosen": "" };
    for (const node of this.nodes) {
      if (node.row < first) continue;
      for (const source of node.sources) {
        if (source.row > last || !crosses(source.x, node.x)) continue;
        paths[node.isChosen || source.isChosen ? "edge chosen" : "edge"] += edgePath(source, node);
      }
    }
    const shown = this.rows.slice(first, last + 1).flat().filter((node) => crosses(node.x, node.x));
    const size = { width: this.scroller.clientWidth, height: this.scroller.clientHeight };
    byId("drawing").replaceChildren();
    filled(byId("drawing"), { ...size, viewBox: `${left} ${top} ${width} ${height}` }, [
      Object.entries(paths).map(([name, d]) => svg("path", { class: name, d })),
      shown.map((node) => this.box(node)),
    ]);
  }

  box(node) {
    const { fill, classes } = this.look(node);
    const lines = this.zoom < GraphView.LEAST_ZOOM_WITH_TEXT ? [] : [
      svg("text", { y: 15, class: "op" }, beginning(node.op, 22)),
      svg("text", { y: 29 }, ending(node.name, 30)),
      svg("text", { y: 42 }, beginning(node.type, 30)),
    ];
    const outline = { x: -NODE_WIDTH / 2, width: NODE_WIDTH, height: NODE_HEIGHT, rx: node.isPort ? 22 : 5, fill };
    return svg("g", { class: `node ${classes}`, transform: `translate(${node.x},${node.y})`, click: () => this.choose(node) },
      svg("title", {}, `${node.name}\n${node.type}`), svg("rect", outline), lines);
  }
}
