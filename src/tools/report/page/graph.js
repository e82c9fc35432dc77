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

/** Breaks after commas where it can, and loses nothing. */
function wrapped(text, length) {
  const lines = [""];
  for (const word of text.split(/(?<=, )/).flatMap((part) => part.match(new RegExp(`.{1,${length}}`, "gsu")) ?? [])) {
    if (lines.at(-1).length + word.length > length) lines.push("");
    lines[lines.length - 1] += word;
  }
  return lines;
}

class GraphView {
  static LINE = 13;
  static LETTERS = 30;
  static LEAST_ZOOM = 0.1;
  static LEAST_ZOOM_WITH_TEXT = 0.35;

  /** `look` gives an item's title, note, fill and classes, and `choose` is told of a click. */
  constructor(look, choose) {
    Object.assign(this, { nodes: [], width: 0, height: 0, look, choose, zoom: 1, scroller: byId("scroller") });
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

  /** Each node has an `item`, which is one of the model's or a module. */
  show(nodes) {
    for (const node of nodes) {
      node.lines = node.item.type.split("\n").flatMap((type) => wrapped(type, GraphView.LETTERS));
      node.height = 35 + GraphView.LINE * node.lines.length;
    }
    Object.assign(this, layOut(nodes), { nodes });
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
    const spans = (a, b) => Math.max(a.bottom, b.bottom) > top - GAP && Math.min(a.y, b.y) < top + height + GAP;
    const crosses = (a, b) => Math.max(a, b) > left - COLUMN && Math.min(a, b) < left + width + COLUMN;
    const paths = { edge: "", "edge chosen": "" };
    for (const node of this.nodes) {
      for (const source of node.sources) {
        if (!spans(source, node) || !crosses(source.x, node.x)) continue;
        paths[node.item.isChosen || source.item.isChosen ? "edge chosen" : "edge"] += edgePath(source, node);
      }
    }
    const shown = this.nodes.filter((node) => spans(node, node) && crosses(node.x, node.x));
    const size = { width: this.scroller.clientWidth, height: this.scroller.clientHeight };
    byId("drawing").replaceChildren();
    filled(byId("drawing"), { ...size, viewBox: `${left} ${top} ${width} ${height}` }, [
      Object.entries(paths).map(([name, d]) => svg("path", { class: name, d })),
      shown.map((node) => this.box(node)),
    ]);
  }

  box(node) {
    const { item } = node, { title, note, fill, classes } = this.look(item);
    const lines = this.zoom < GraphView.LEAST_ZOOM_WITH_TEXT ? [] : [
      svg("text", { y: 15, class: "op" }, title),
      svg("text", { y: 29 }, note),
      ...node.lines.map((line, index) => svg("text", { y: 42 + GraphView.LINE * index, class: "type" }, line)),
    ];
    const outline = { x: -NODE_WIDTH / 2, width: NODE_WIDTH, height: node.height, rx: item.isPort ? 22 : 5, fill };
    const stack = item.isModule ? [svg("rect", { ...outline, transform: "translate(4,4)" })] : [];
    return svg("g", { class: `node ${classes}`, transform: `translate(${node.x},${node.y})`, click: () => this.choose(item) },
      svg("title", {}, `${item.name}\n${item.type}`), stack, svg("rect", outline), lines);
  }
}
