// Places nodes in rows, each below those that it reads from. It takes time in proportion to the graph's size.

const NODE_WIDTH = 176, NODE_HEIGHT = 48, COLUMN = 196, ROW = 72, MARGIN = 120;

/** `nodes` are in dependency order, and each has `sources` and `readers`. Sets their `row`, `x` and `y`. */
function layOut(nodes) {
  for (const node of nodes) node.row = node.sources.reduce((row, source) => Math.max(row, source.row + 1), 0);
  // What depends on no input would pile up in the first rows, far from its readers.
  for (const node of [...nodes].reverse()) {
    if (node.isFixed && node.readers.length) {
      node.row = node.readers.reduce((row, reader) => Math.min(row, reader.row), Infinity) - 1;
    }
  }
  const rows = [];
  for (const node of nodes) (rows[node.row] ??= []).push(node);
  for (let row = 0; row < rows.length; ++row) placeRow((rows[row] ??= []));

  const left = nodes.reduce((x, node) => Math.min(x, node.x), 0);
  for (const node of nodes) {
    node.x += MARGIN + NODE_WIDTH / 2 - left;
    node.y = MARGIN / 2 + node.row * ROW;
  }
  const width = nodes.reduce((x, node) => Math.max(x, node.x), 0) + NODE_WIDTH / 2 + MARGIN;
  return { rows, width, height: rows.length * ROW + MARGIN };
}

/** Each node goes under its nearest sources. Those that would overlap are spread about their common centre. */
function placeRow(row) {
  for (const node of row) {
    const lowest = node.sources.reduce((at, source) => Math.max(at, source.row), 0);
    const nearest = node.sources.filter((source) => source.row === lowest);
    // Drawn a little to the middle, or a long graph would wander sideways.
    node.x = nearest.length ? (0.8 * nearest.reduce((sum, source) => sum + source.x, 0)) / nearest.length : 0;
  }
  row.sort((a, b) => a.x - b.x);
  const runs = [];
  const start = (run) => run.sum / run.count - ((run.count - 1) * COLUMN) / 2;
  for (const node of row) {
    let run = { sum: node.x, count: 1 };
    while (runs.length && start(runs.at(-1)) + runs.at(-1).count * COLUMN > start(run)) {
      const before = runs.pop();
      run = { sum: before.sum + run.sum, count: before.count + run.count };
    }
    runs.push(run);
  }
  let next = 0;
  for (const run of runs) {
    for (let i = 0; i < run.count; ++i) row[next++].x = start(run) + i * COLUMN;
  }
}

/** An edge that skips rows bows out, to pass the nodes between its ends. */
function edgePath(from, to) {
  const top = from.y + NODE_HEIGHT, skipped = to.row - from.row - 1;
  if (!skipped) return `M${from.x},${top}C${from.x},${to.y} ${to.x},${top} ${to.x},${to.y}`;
  const lane = Math.max(from.x, to.x) + NODE_WIDTH / 2 + 6 + Math.min(6 * Math.sqrt(skipped), 90);
  const enter = top + ROW - NODE_HEIGHT, leave = to.y - ROW + NODE_HEIGHT;
  return `M${from.x},${top}C${from.x},${enter} ${lane},${top} ${lane},${enter}V${leave}` +
    `C${lane},${to.y} ${to.x},${leave} ${to.x},${to.y}`;
}
