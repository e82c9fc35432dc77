// Folds the graph by the modules of the program that it was exported from.

/** A graph this small starts unfolded. Any other is unfolded only until there is something to see. */
const SMALL_GRAPH = 60, FEWEST_BOXES = 8, MOST_TYPES = 3;

/** The names of the modules around a node, the outermost first. TensorFlow has its scopes in the node's name. */
function moduleNames(node) {
  const named = /^module (.*?)(?:, at |$)/s.exec(node.origin);
  const [parts, joint] = named ? [named[1].split("."), "."] : [node.name.split(";")[0].split("/").slice(0, -1), "/"];
  return parts.filter(Boolean).map((_, index, all) => all.slice(0, index + 1).join(joint));
}

class Modules {
  /** Sets each node's `modules`. One that holds a single node, or only one other module, is not worth a click. */
  constructor(nodes) {
    const byName = new Map();
    for (const node of nodes) {
      node.modules = (node.isPort ? [] : moduleNames(node)).map((name) => {
        if (!byName.has(name)) byName.set(name, { name, isModule: true, isOpen: false, members: [] });
        if (!node.isFoldedAway) byName.get(name).members.push(node);
        return byName.get(name);
      });
    }
    for (const node of nodes) {
      node.modules = node.modules.filter(({ members }, index, all) =>
        members.length > 1 && members.length !== all[index + 1]?.members.length);
    }
    this.all = [...new Set(nodes.flatMap((node) => node.modules))];
    for (const module of this.all) {
      const inside = new Set(module.members);
      const leaving = module.members.filter((node) => node.readers.some((reader) => !inside.has(reader) && !reader.isFoldedAway));
      const steps = [...new Set(module.members.flatMap((node) => node.steps))];
      const type = [...new Set(leaving.map((node) => node.type))].slice(-MOST_TYPES).join("\n");
      const around = module.members[0].modules;
      Object.assign(module, { leaving, steps, type, modules: around.slice(0, Math.max(0, around.indexOf(module))) });
    }
    this.nodes = nodes;
  }

  /** What stands for the node in the drawing. */
  static boxOf(node) {
    return node.modules.find((module) => !module.isOpen) ?? node;
  }

  openTo(depth) {
    for (const module of this.all) module.isOpen = module.modules.length < depth;
  }

  openAtFirst() {
    const count = (depth) => (this.openTo(depth), new Set(this.nodes.filter((node) => !node.isFoldedAway).map(Modules.boxOf)).size);
    const deepest = this.all.reduce((most, module) => Math.max(most, module.modules.length + 1), 0);
    let depth = count(deepest) <= SMALL_GRAPH ? deepest : 0;
    while (depth < deepest && count(depth) < FEWEST_BOXES) ++depth;
    this.openTo(depth);
  }

  /** The boxes to draw, each with its `item`, `sources` and `readers`. */
  boxes(showsFoldedAway) {
    const boxes = new Map();
    const isShown = (node) => node.op !== "Constant" && (showsFoldedAway || !node.isFoldedAway);
    for (const node of this.nodes.filter(isShown)) {
      const item = Modules.boxOf(node);
      if (!boxes.has(item)) boxes.set(item, { item, sources: new Set(), readers: [] });
      const box = boxes.get(item);
      for (const source of node.sources.filter(isShown)) box.sources.add(boxes.get(Modules.boxOf(source)));
      box.sources.delete(box);
    }
    for (const box of boxes.values()) {
      box.sources = [...box.sources];
      for (const source of box.sources) source.readers.push(box);
    }
    return [...boxes.values()];
  }
}
