// Joins the graph to its kernels, and wires up the search, the tabs and the details.

const MOST_RESULTS = 200;
const data = JSON.parse(byId("data").textContent);
const { graph, plan } = data;
// Maps rather than objects, since a tensor may be named "__proto__".
const types = new Map(graph.types);
const weights = new Set(graph.weights);
const producers = new Map();
const steps = (plan?.steps ?? []).map((step, index) => Object.assign(step, { index, members: [], device: step.device ?? "CPU" }));
const totalSeconds = steps.reduce((sum, step) => sum + (step.seconds ?? 0), 0);
const slowest = steps.reduce((most, step) => Math.max(most, step.seconds ?? 0), 0);

function makeNodes() {
  const port = (op, name, inputs, outputs) => ({ op, name, inputs, outputs, attributes: [], origin: "", isPort: true });
  const all = [
    ...graph.inputs.map((name) => port("input", name, [], [name])),
    ...graph.nodes,
    ...graph.outputs.map((name) => port("output", name, [name], [])),
  ];
  const byName = new Map();
  for (const node of all) {
    const tensors = [...node.outputs, ...node.inputs];
    const sources = [...new Set(node.inputs.map((name) => producers.get(name)))].filter((source) => source?.isDrawn);
    Object.assign(node, { sources, readers: [], steps: [], type: types.get(node.outputs[0] ?? node.inputs[0]) ?? "" });
    node.isDrawn = node.op !== "Constant";
    node.isFixed = !node.isPort && sources.every((source) => source.isFixed);
    node.words = [node.name, node.op, node.origin, node.type, ...tensors].join("\n").toLowerCase();
    for (const source of sources) source.readers.push(node);
    for (const name of node.outputs) if (!producers.has(name)) producers.set(name, node);
    if (!node.isPort) byName.set(node.name, [...(byName.get(node.name) ?? []), node]);
  }
  for (const layer of data.offload?.layers ?? []) {
    for (const node of layer.nodes.flatMap(({ name }) => byName.get(name) ?? [])) {
      if (!node.layer?.eligible) node.layer = layer; // Its transposes are layers too.
    }
  }
  for (const step of steps) {
    step.members = step.nodes.flatMap((name) => byName.get(name) ?? []);
    for (const node of step.members) node.steps.push(step);
  }
  // A node may also have kernels that only rearrange its operands. The one with the most work stands for it.
  for (const node of all) {
    node.steps.sort((a, b) => (b.flops ?? 0) - (a.flops ?? 0));
    if (node.layer?.device === "accelerator" && node.steps.length) node.steps[0].device = "accelerator";
  }
  return all;
}

const nodes = makeNodes();
let chosen = null, found = new Set();

const COLOURINGS = {
  kernel: {
    legend: "Neighbours of one colour are one kernel; white needs none.",
    fill: (node) => (node.steps.length ? stepColour(node.steps[0].index) : PLAIN),
  },
  time: {
    legend: slowest ? `The reddest takes ${timeText(slowest)}.` : data.timing,
    fill: (node) => `hsl(8 90% ${100 - 35 * Math.sqrt((node.steps[0]?.seconds ?? 0) / (slowest || 1))}%)`,
  },
  device: {
    legend: data.offload ? "Green is offloaded; orange could be, and stays on the CPU." : "The target has no accelerator or GPU.",
    fill: ({ layer }) => (layer && layer.device !== "cpu" ? "#b7ebc6" : layer?.eligible ? "#ffd8a8" : PLAIN),
  },
};

function look(node) {
  const isGrouped = node.steps.length > 0 && node.steps[0] === chosen?.steps[0];
  const classes = [node.isChosen && "chosen", found.has(node) && "found", isGrouped && "grouped"];
  return { fill: COLOURINGS[byId("colour").value].fill(node), classes: classes.filter(Boolean).join(" ") };
}

const view = new GraphView(nodes.filter((node) => node.isDrawn), look, choose);
const link = (node, text = node.name) => html("button", { class: "link", click: () => reveal(node) }, text);
const part = (title, lines) => (lines.length ? [html("h3", {}, title), ...lines.map((line) => html("p", {}, line))] : []);

function tensorLine(name, owner) {
  const source = producers.get(name);
  const kind = weights.has(name) ? "weight " : "";
  return [source && source !== owner ? link(source, name) : name, html("span", { class: "quiet" }, ` ${kind}${types.get(name) ?? ""}`)];
}

function stepLines(step) {
  const time = step.seconds === undefined ? "" : `, ${timeText(step.seconds)}`;
  return [`step ${step.index}: ${step.name}${time}`, ...step.members.slice(0, MOST_RESULTS).map((node) => link(node))];
}

function choose(node) {
  if (chosen) chosen.isChosen = false;
  (chosen = node).isChosen = true;
  const device = node.layer && [node.layer.device, node.layer.reason].filter(Boolean).join(": ");
  byId("details").replaceChildren();
  filled(byId("details"), {}, [
    html("h2", {}, node.name),
    html("p", {}, node.op + (node.origin && `, exported from ${node.origin}`)),
    part("Inputs", node.inputs.map((name) => tensorLine(name, node))),
    part("Outputs", node.outputs.map((name) => tensorLine(name, node))),
    part("Attributes", node.attributes.map(([name, value]) => `${name} = ${value}`)),
    part("Device", device ? [device] : []),
    part("Kernels", node.steps.length || node.isPort || !plan ? node.steps.flatMap(stepLines) : ["None: it is folded, or a view."]),
    part("Read by", node.readers.slice(0, MOST_RESULTS).map((reader) => link(reader))),
  ]);
  view.draw();
}

/** A constant is not drawn, so its first reader is shown. */
function reveal(node) {
  showTab("graph");
  choose(node);
  const place = node.isDrawn ? node : nodes.find((other) => other.inputs.includes(node.outputs[0]));
  if (place) view.centreOn(place.x, place.y);
}

function showTab(name) {
  for (const button of document.querySelectorAll("[data-tab]")) {
    button.setAttribute("aria-pressed", button.dataset.tab === name);
    byId(button.dataset.tab).hidden = button.dataset.tab !== name;
  }
  if (name === "graph") return;
  const open = (step) => step.members.length && reveal(step.members[0]);
  const query = byId("search").value.trim().toLowerCase();
  const listed = steps.filter((step) => step.name.includes(query) || step.members.some((node) => found.has(node)));
  const missing = [html("p", {}, "The model does not compile.")];
  byId(name).replaceChildren(...(!plan ? missing : name === "memory" ? memoryTab(plan, open) : kernelsTab(listed, totalSeconds, data.timing, open)));
}

function search() {
  const query = byId("search").value.trim().toLowerCase();
  const matches = (node) => node.words.includes(query) || node.steps.some((step) => step.name.includes(query));
  const closeness = ({ name }) => (name.toLowerCase() === query) + name.toLowerCase().includes(query);
  const results = query ? nodes.filter(matches).sort((a, b) => closeness(b) - closeness(a)) : [];
  found = new Set(results);
  byId("count").textContent = query && `${results.length} found${results.length ? "; Enter goes to the next" : ""}`;
  byId("results").replaceChildren(...results.slice(0, MOST_RESULTS).map((node) =>
    html("li", {}, link(node), html("span", { class: "quiet" }, ` ${node.op}`))));
  if (!byId("kernels").hidden) showTab("kernels");
  view.draw();
}

function recolour() {
  byId("legend").textContent = COLOURINGS[byId("colour").value].legend;
  view.draw();
}

byId("search").addEventListener("input", search);
byId("search").addEventListener("keydown", ({ key }) => {
  const results = [...found];
  if (key === "Enter" && results.length) reveal(results[(results.indexOf(chosen) + 1) % results.length]);
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").focus();
});
byId("colour").addEventListener("change", recolour);
byId("zoom-in").addEventListener("click", () => view.zoomBy(1.5));
byId("zoom-out").addEventListener("click", () => view.zoomBy(1 / 1.5));
for (const button of document.querySelectorAll("[data-tab]")) button.addEventListener("click", () => showTab(button.dataset.tab));

document.title = byId("title").textContent = data.title;
byId("summary").textContent = [
  `${graph.nodes.length.toLocaleString("en")} nodes`,
  plan && `${steps.length.toLocaleString("en")} kernels for ${plan.target}`,
  totalSeconds && timeText(totalSeconds),
  plan && `arena of ${bytesText(plan.arena)}`,
].filter(Boolean).join(" \u00b7 ");
Object.assign(byId("fault"), { hidden: !data.fault, textContent: data.fault ? `error: ${data.fault}` : "" });
filled(byId("details"), {}, (data.cuts ?? []).map((cut) => part(`To stop before ${cut.before}`, [cut.flag])));
if (data.offload) byId("colour").value = "device";
showTab("graph");
recolour();
view.centreOn(view.nodes[0]?.x ?? 0, 0);
