// Places the boxes and the lines between them.

import { layout } from '/dagre.js';

export const WIDTH = 176, GAP = 24;
const RANK_GAP = 34, MANY_NODES = 1500;

let latest = null;

function curve(points) {
  let path = `M${points[0].x},${points[0].y}`;
  for (let i = 1; i < points.length - 1; i++) {
    const [{ x, y }, next] = [points[i], points[i + 1]];
    path += `Q${x},${y} ${(x + next.x) / 2},${(y + next.y) / 2}`;
  }
  return `${path}L${points.at(-1).x},${points.at(-1).y}`;
}

function boundsOf(points) {
  const [xs, ys] = ['x', 'y'].map((axis) => points.map((point) => point[axis]).sort((a, b) => a - b));
  return { x: xs[0] - WIDTH / 2, y: ys[0] - RANK_GAP, width: xs.at(-1) - xs[0] + WIDTH, height: ys.at(-1) - ys[0] + 2 * RANK_GAP };
}

/** `links` are distinct pairs of box numbers. Most edits leave the structure, and so the layout, alone. */
export function place(heights, links) {
  const key = JSON.stringify([heights, links]);
  if (key === latest?.key) return latest;
  const nodes = heights.map((height, i) => ({ v: `${i}`, width: WIDTH, height, parent: null }));
  const edges = links.map(([from, to]) => ({ v: `${from}`, w: `${to}`, minlen: 1, weight: 1, width: 0, height: 0, labeloffset: 10, labelpos: 'r' }));
  layout(nodes, edges, { nodesep: GAP, ranksep: RANK_GAP, ...(nodes.length > MANY_NODES && { ranker: 'longest-path' }) }, {});
  const bounds = boundsOf([...nodes, ...edges.flatMap(({ points }) => points)]);
  latest = { key, nodes, paths: edges.map(({ points }) => curve(points)), bounds };
  return latest;
}
