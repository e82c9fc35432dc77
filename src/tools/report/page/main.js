// Joins the graph to its kernels, and wires up the search, the tabs and the details.

const MOST_RESULTS = 200;
const SIZE_READERS = ["Shape", "Size", "SHAPE", "RANK"];
const data = JSON.parse(byId("data").textContent);
const { graph, plan } = data;
// Maps rather than objects, since a tensor may be named "__proto__".
const types = new Map(graph.types);
const runTypes = new Map(graph.run_types);
const typeOf = (name) => runTypes.get(name) ?? types.get(name) ?? "";
const weights = new Set(graph.weights);
const producers = new Map();
const steps = (plan?.steps ?? []).map((step, index) => Object.assign(step, { index, members: [], device: step.device ?? "CPU" }));
const totalSeconds = steps.reduce((sum, step) => sum + (step.seconds ?? 0), 0);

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
    const sources = [...new Set(node.inputs.map((name) => producers.get(name)))].filter(Boolean);
    Object.assign(node, { sources, readers: [], steps: [], type: typeOf(node.outputs[0] ?? node.inputs[0]) });
    node.readsNoData = !node.isPort && (SIZE_READERS.includes(node.op) || sources.every((source) => source.readsNoData));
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
    // A kernel also names the nodes that were folded into its weights and sizes.
    const working = step.members.filter((node) => !node.readsNoData);
    if (working.length) step.members = working;
    for (const node of step.members) node.steps.push(step);
  }
  // A node may also have kernels that only rearrange its operands. The one with the most work stands for it.
  for (const node of all) {
    node.steps.sort((a, b) => (b.flops ?? 0) - (a.flops ?? 0));
    if (node.layer?.device === "accelerator" && node.steps.length) node.steps[0].device = "accelerator";
    node.isFoldedAway = node.op === "Constant" || (node.readsNoData && !node.steps.some((step) => "flops" in step));
  }
  return all;
}

const nodes = makeNodes();
const modules = new Modules(nodes);
const foldedAway = nodes.filter((node) => node.isFoldedAway).length;
const secondsOf = (item) => (item.isModule ? item.steps : item.steps.slice(0, 1)).reduce((sum, step) => sum + (step.seconds ?? 0), 0);
const layersOf = (item) => (item.members ?? [item]).map((node) => node.layer).filter(Boolean);
let slowest = 0, chosen = null, found = new Set();

const COLOURINGS = {
  kernel: {
    legend: () => "Neighbours of one colour are one kernel; white needs none.",
    fill: (item) => (item.isModule ? "#e3e8f2" : item.steps.length ? stepColour(item.steps[0].index) : PLAIN),
  },
  time: {
    legend: () => (slowest ? `The reddest takes ${timeText(slowest)}.` : data.timing),
    fill: (item) => `hsl(8 90% ${100 - 35 * Math.sqrt(secondsOf(item) / (slowest || 1))}%)`,
  },
  device: {
    legend: () => (data.offload ? "Green is offloaded; orange could be, and stays on the CPU." : "The target has no accelerator or GPU."),
    fill: (item) => {
      if (layersOf(item).some((layer) => layer.eligible && layer.device === "cpu")) return "#ffd8a8";
      return layersOf(item).some((layer) => layer.device !== "cpu") ? "#b7ebc6" : PLAIN;
    },
  },
};

const moduleNote = (module) => `${module.members.length} nodes` + (secondsOf(module) ? `, ${timeText(secondsOf(module))}` : "");

function look(item) {
  const isGrouped = !item.isModule && !chosen?.isModule && item.steps.length > 0 && item.steps[0] === chosen?.steps[0];
  const isFound = (item.members ?? [item]).some((node) => found.has(node));
  const classes = [item.isModule && "module", item.isFoldedAway && "away", item.isChosen && "chosen", isFound && "found", isGrouped && "grouped"];
  return {
    title: item.isModule ? ending(item.name, 22).replace(/^\u2026[^./]*[./]/, "\u2026") : beginning(item.op, 22),
    note: item.isModule ? moduleNote(item) : ending(item.name, 32),
    fill: COLOURINGS[byId("colour").value].fill(item),
    classes: classes.filter(Boolean).join(" "),
  };
}

const view = new GraphView(look, (item) => (item.isModule ? setOpen(item, true) : choose(item)));

/** Lays the graph out anew, with the box of `node` in view. One that is not drawn has its first reader that is. */
function refold(node) {
  view.show(modules.boxes(byId("folded-away").checked));
  slowest = view.nodes.reduce((most, { item }) => Math.max(most, secondsOf(item)), 0);
  const boxes = new Map(view.nodes.map((box) => [box.item, box]));
  while (node && !boxes.has(Modules.boxOf(node))) node = node.readers[0];
  const place = node ? boxes.get(Modules.boxOf(node)) : view.nodes[0];
  view.centreOn(place?.x ?? 0, node ? place.y : 0);
  recolour();
}

function setOpen(module, isOpen) {
  module.isOpen = isOpen;
  choose(module);
  refold(module.members[0]);
}

const link = (node, text = node.name) => html("button", { class: "link", click: () => reveal(node) }, text);
const part = (title, lines) => (lines.length ? [html("h3", {}, title), ...lines.map((line) => html("p", {}, line))] : []);

function tensorLine(name, owner) {
  const source = producers.get(name);
  const kind = weights.has(name) ? "weight " : "";
  const general = types.has(name) && types.get(name) !== typeOf(name) ? `, in general ${types.get(name)}` : "";
  return [source && source !== owner ? link(source, name) : name, html("span", { class: "quiet" }, ` ${kind}${typeOf(name)}${general}`)];
}

function stepLines(step) {
  const time = step.seconds === undefined ? "" : `, ${timeText(step.seconds)}`;
  return [`step ${step.index}: ${step.name}${time}`, ...step.members.slice(0, MOST_RESULTS).map((node) => link(node))];
}

const foldButton = (module, text) => html("button", { class: "link fold", click: () => setOpen(module, !module.isOpen) }, text);

function moduleDetails(module) {
  const counts = new Map();
  for (const { op } of module.members) counts.set(op, (counts.get(op) ?? 0) + 1);
  return [
    html("p", {}, `Module of ${moduleNote(module)}. `, foldButton(module, module.isOpen ? "Fold it" : "Unfold it")),
    part("Operators", [[...counts].sort((a, b) => b[1] - a[1]).map(([op, count]) => `${count} ${op}`).join(", ")]),
    part("Outputs", module.leaving.slice(0, MOST_RESULTS).map((node) => tensorLine(node.outputs[0], module))),
  ];
}

function nodeDetails(node) {
  const device = node.layer && [node.layer.device, node.layer.reason].filter(Boolean).join(": ");
  const none = node.isFoldedAway ? "None: it is a constant, or arithmetic on shapes." : "None: it is folded, or a view.";
  return [
    html("p", {}, node.op + (node.origin && `, exported from ${node.origin}`)),
    part("Inputs", node.inputs.map((name) => tensorLine(name, node))),
    part("Outputs", node.outputs.map((name) => tensorLine(name, node))),
    part("Attributes", node.attributes.map(([name, value]) => `${name} = ${value}`)),
    part("Device", device ? [device] : []),
    part("Kernels", node.steps.length || node.isPort || !plan ? node.steps.flatMap(stepLines) : [none]),
    part("Read by", node.readers.slice(0, MOST_RESULTS).map((reader) => link(reader))),
  ];
}

function choose(item) {
  if (chosen) chosen.isChosen = false;
  (chosen = item).isChosen = true;
  byId("details").replaceChildren();
  filled(byId("details"), {}, [
    html("h2", {}, item.name),
    ...(item.isModule ? moduleDetails(item) : nodeDetails(item)),
    part("Fold into", item.modules.filter((module) => module.isOpen).map((module) => foldButton(module, module.name))),
  ]);
  view.draw();
}

function reveal(node) {
  showTab("graph");
  for (const module of node.modules) module.isOpen = true;
  choose(node);
  refold(node);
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
  const results = query ? nodes.filter(matches).sort((a, b) => closeness(b) - closeness(a) || a.isFoldedAway - b.isFoldedAway) : [];
  found = new Set(results);
  byId("count").textContent = query && `${results.length} found${results.length ? "; Enter goes to the next" : ""}`;
  byId("results").replaceChildren(...results.slice(0, MOST_RESULTS).map((node) =>
    html("li", {}, link(node), html("span", { class: "quiet" }, ` ${node.op}`))));
  if (!byId("kernels").hidden) showTab("kernels");
  view.draw();
}

function recolour() {
  byId("legend").textContent = COLOURINGS[byId("colour").value].legend();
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
const foldWith = (change) => () => (change(), refold(chosen?.members?.[0] ?? chosen));
byId("fold").addEventListener("click", foldWith(() => modules.openAtFirst()));
byId("unfold").addEventListener("click", foldWith(() => modules.openTo(Infinity)));
byId("folded-away").addEventListener("change", foldWith(() => {}));
byId("zoom-in").addEventListener("click", () => view.zoomBy(1.5));
byId("zoom-out").addEventListener("click", () => view.zoomBy(1 / 1.5));
for (const button of document.querySelectorAll("[data-tab]")) button.addEventListener("click", () => showTab(button.dataset.tab));

document.title = byId("title").textContent = data.title;
byId("summary").textContent = [
  `${graph.nodes.length.toLocaleString("en")} nodes` + (foldedAway ? `, ${foldedAway.toLocaleString("en")} of them folded away` : ""),
  plan && `${steps.length.toLocaleString("en")} kernels for ${plan.target}`,
  totalSeconds && timeText(totalSeconds),
  plan && `arena of ${bytesText(plan.arena)}`,
].filter(Boolean).join(" \u00b7 ");
Object.assign(byId("fault"), { hidden: !data.fault, textContent: data.fault ? `error: ${data.fault}` : "" });
filled(byId("details"), {}, (data.cuts ?? []).map((cut) => part(`To stop before ${cut.before}`, [cut.flag])));
if (data.offload) byId("colour").value = "device";
showTab("graph");
byId("fold").hidden = byId("unfold").hidden = !modules.all.length;
modules.openAtFirst();
refold();
