// The tabs of kernels and of memory.

const ROWS_AT_FIRST = 300;

function timeText(seconds) {
  if (seconds === undefined) return "";
  if (seconds >= 1) return `${seconds.toFixed(2)} s`;
  return seconds >= 1e-3 ? `${(seconds * 1e3).toFixed(2)} ms` : `${(seconds * 1e6).toFixed(1)} \u00b5s`;
}

function bytesText(bytes) {
  if (bytes === null) return "depends on data";
  return bytes >= 1e6 ? `${(bytes / 1e6).toFixed(2)} MB` : bytes >= 1e3 ? `${(bytes / 1e3).toFixed(1)} kB` : `${bytes} B`;
}

/** A column has a `title` and a `text`, and if it holds numbers, a `key` by which a click on the title sorts. */
function table(items, columns, choose) {
  const body = html("tbody", {});
  let limit = ROWS_AT_FIRST;
  const more = html("button", { click: () => ((limit = Infinity), fill()) }, `Show all ${items.length}`);
  const kind = (column) => ({ class: column.key ? "number" : "" });
  const fill = () => {
    body.replaceChildren();
    filled(body, {}, items.slice(0, limit).map((item) =>
      html("tr", { click: () => choose(item) }, columns.map((column) => html("td", kind(column), column.text(item))))));
    more.hidden = items.length <= limit;
  };
  const titles = columns.map((column) => {
    const sort = () => (items.sort((a, b) => (column.key(b) ?? 0) - (column.key(a) ?? 0)), fill());
    return html("th", kind(column), column.key ? html("button", { class: "link", click: sort }, column.title) : column.title);
  });
  fill();
  return html("div", {}, html("table", {}, html("thead", {}, html("tr", {}, titles)), body), more);
}

function kernelsTab(steps, total, timing, choose) {
  const rate = (step) => (step.seconds && step.flops ? step.flops / step.seconds / 1e9 : undefined);
  const share = (step) => (step.seconds === undefined || !total ? "" : `${((100 * step.seconds) / total).toFixed(1)}%`);
  const slowestFirst = [...steps].sort((a, b) => (b.seconds ?? 0) - (a.seconds ?? 0));
  return [
    html("p", { class: "quiet" }, timing),
    table(slowestFirst, [
      { title: "Step", text: (step) => `${step.index}`, key: (step) => -step.index },
      { title: "Time", text: (step) => timeText(step.seconds), key: (step) => step.seconds },
      { title: "Share", text: share, key: (step) => step.seconds },
      { title: "GFLOP/s", text: (step) => rate(step)?.toFixed(1) ?? "", key: rate },
      { title: "Kernel", text: (step) => "\u21b3 ".repeat(step.depth) + step.name },
      { title: "Device", text: (step) => step.device },
      { title: "Nodes", text: (step) => beginning(step.nodes.join(", "), 400) },
    ], choose),
  ];
}

function memoryTab(plan, choose) {
  const maker = (block) => plan.steps[block.first];
  const rectangles = plan.blocks.filter((block) => block.kind === "arena" && block.bytes).map((block) => {
    const place = { x: block.first, width: block.last - block.first + 1, y: plan.arena - block.offset - block.bytes };
    return svg("rect", { ...place, height: block.bytes, class: "block", fill: stepColour(block.first), click: () => choose(maker(block)) },
      svg("title", {}, `${block.type}, ${bytesText(block.bytes)} at ${block.offset}\n${maker(block).nodes.join(", ")}`));
  });
  const sum = plan.blocks.reduce((bytes, block) => bytes + (block.kind === "arena" ? block.bytes : 0), 0);
  const sizes = Object.entries(plan.sizes).map(([name, size]) => `${name} = ${size}`).join(", ");
  // Browsers clamp a length of tens of millions, so the drawing is scaled as a whole.
  const scale = 1000 / Math.max(plan.arena, 1);
  for (const rectangle of rectangles) {
    for (const name of ["y", "height"]) rectangle.setAttribute(name, rectangle.getAttribute(name) * scale);
  }
  return [
    html("p", {}, `The arena has ${bytesText(plan.arena)}, for tensors of ${bytesText(sum)} in all${sizes && `, at ${sizes}`}.`),
    html("p", {}, plan.gpu_arena ? `The top ${bytesText(plan.gpu_arena)} of that are in the GPU's memory.` : ""),
    html("p", { class: "quiet" }, "Steps run from left to right, and addresses rise upwards. Weights and kernels' scratch are not shown."),
    svg("svg", { id: "plan", viewBox: `0 0 ${Math.max(plan.steps.length, 1)} 1000`, preserveAspectRatio: "none" }, rectangles),
    table([...plan.blocks].sort((a, b) => b.bytes - a.bytes), [
      { title: "Size", text: (block) => bytesText(block.bytes), key: (block) => block.bytes },
      { title: "Offset", text: (block) => block.offset?.toLocaleString("en") ?? "", key: (block) => block.offset },
      { title: "Steps", text: (block) => `${block.first} to ${block.last}`, key: (block) => block.last - block.first },
      { title: "Lives in", text: (block) => (block.on_gpu ? "GPU " : "") + block.kind },
      { title: "Type", text: (block) => block.type },
      { title: "First written by", text: (block) => beginning(maker(block).nodes.join(", "), 200) },
    ], (block) => choose(maker(block))),
  ];
}
