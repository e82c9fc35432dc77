// Places nodes in rows, each below those that it reads from. It takes time in proportion to the graph's size.

const NODE_WIDTH = 200, COLUMN = 220, GAP = 24, MARGIN = 120;

/** Each after its sources, but that a module which is called twice closes a circle, which is cut at its earliest box. */
function inOrder(nodes) {
  const waiting = new Map(nodes.map((node) => [node, node.sources.length]));
  const order = [];
  const release = (node) => waiting.delete(node) && order.push(node);
  nodes.filter((node) => !node.sources.length).forEach(release);
  for (let next = 0; next < nodes.length; ++next) {
    if (next === order.length) release(waiting.keys().next().value);
    for (const reader of order[next].readers) {
      if (waiting.get(reader) === 1) release(reader);
      else if (waiting.has(reader)) waiting.set(reader, waiting.get(reader) - 1);
    }
  }
  return order;
}

/** Each node has `sources`, `readers` and a `height`. Sets their `row`, `x`, `y` and `bottom`, which is their row's. */
function layOut(unordered) {
  const nodes = inOrder(unordered);
  for (const node of nodes) {
    node.above = node.sources.filter((source) => source.row !== undefined);
    node.row = node.above.reduce((row, source) => Math.max(row, source.row + 1), 0);
    node.isFixed = !node.item.isPort && node.sources.every((source) => source.isFixed);
  }
  // What depends on no input would pile up in the first rows, far from its readers.
  for (const node of [...nodes].reverse()) {
    if (node.isFixed && node.readers.length) {
      node.row = Math.max(node.row, node.readers.reduce((row, reader) => Math.min(row, reader.row), Infinity) - 1);
    }
  }
  const rows = [];
  for (const node of nodes) (rows[node.row] ??= []).push(node);
  let y = MARGIN / 2;
  for (let row = 0; row < rows.length; ++row) {
    placeRow((rows[row] ??= []));
    const bottom = y + rows[row].reduce((most, node) => Math.max(most, node.height), 0);
    for (const node of rows[row]) Object.assign(node, { y, bottom });
    y = bottom + GAP;
  }

  const left = nodes.reduce((x, node) => Math.min(x, node.x), 0);
  for (const node of nodes) node.x += MARGIN + NODE_WIDTH / 2 - left;
  const width = nodes.reduce((x, node) => Math.max(x, node.x), 0) + NODE_WIDTH / 2 + MARGIN;
  return { width, height: y + MARGIN };
}

/** Each node goes under its nearest sources. Those that would overlap are spread about their common centre. */
function placeRow(row) {
  for (const node of row) {
    const lowest = node.above.reduce((at, source) => Math.max(at, source.row), 0);
    const nearest = node.above.filter((source) => source.row === lowest);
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

/** An edge that skips rows, or goes back up, bows out to pass the nodes between its ends. */
function edgePath(from, to) {
  const top = from.bottom, skipped = Math.abs(to.row - from.row - 1);
  const start = `M${from.x},${from.y + from.height}V${top}`;
  if (!skipped) return `${start}C${from.x},${to.y} ${to.x},${top} ${to.x},${to.y}`;
  const lane = Math.max(from.x, to.x) + NODE_WIDTH / 2 + 6 + Math.min(6 * Math.sqrt(skipped), 90);
  const enter = top + GAP, leave = to.y - GAP;
  return `${start}C${from.x},${enter} ${lane},${top} ${lane},${enter}V${leave}C${lane},${to.y} ${to.x},${leave} ${to.x},${to.y}`;
}
