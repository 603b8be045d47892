"use strict";
const FIRST_ROWS = 40;
const { compare } = new Intl.Collator("en", { numeric: true });

for (const tree of document.querySelectorAll(".tree")) {
  const body = tree.querySelector("tbody");
  const headers = [...tree.querySelectorAll("th")];
  const root = { children: [] };
  const path = [root];
  const nodes = [...body.rows].map((row, place) => {
    const depth = Number(row.style.getPropertyValue("--depth"));
    const node = { row, place, depth, toggle: row.querySelector("button"), children: [] };
    path[depth].children.push(node);
    path[depth + 1] = node;
    return node;
  });

  const isOpen = (node) => node.toggle?.getAttribute("aria-expanded") === "true";
  const setOpen = (node, open) => node.toggle?.setAttribute("aria-expanded", open);
  const descendants = (node) => node.children.flatMap((child) => [child, ...descendants(child)]);

  function reveal(parent, visible) {
    for (const node of parent.children) {
      node.row.hidden = !visible;
      reveal(node, visible && isOpen(node));
    }
  }

  function openTo(depth) {
    for (const node of nodes) setOpen(node, node.depth < depth);
    reveal(root, true);
  }

  // Clicks go round three orders: largest first (or A to Z), the reverse, and the network's own.
  function sortBy(header, column) {
    const numeric = header.style.textAlign === "right";
    const orders = numeric ? ["descending", "ascending"] : ["ascending", "descending"];
    const order = orders[orders.indexOf(header.getAttribute("aria-sort")) + 1];
    for (const other of headers) other.removeAttribute("aria-sort");
    if (order) header.setAttribute("aria-sort", order);
    const sign = { ascending: 1, descending: -1 }[order] ?? 0;
    for (const node of nodes) {
      const cell = node.row.cells[column];
      node.key = numeric ? Number(cell.dataset.key ?? -1) : cell.textContent;
    }
    const difference = (a, b) => (numeric ? a.key - b.key : compare(a.key, b.key));
    for (const parent of [root, ...nodes]) parent.children.sort((a, b) => sign * difference(a, b) || a.place - b.place);
    for (const node of descendants(root)) body.append(node.row);
  }

  headers.forEach((header, column) => header.addEventListener("click", () => sortBy(header, column)));
  for (const button of tree.querySelectorAll("[data-open]")) {
    button.addEventListener("click", () => openTo(button.dataset.open === "true" ? Infinity : 0));
  }
  for (const node of nodes) {
    node.toggle?.addEventListener("click", () => {
      setOpen(node, !isOpen(node));
      reveal(node, isOpen(node));
    });
  }
  // Start as deep as about a screenful allows.
  const depths = nodes.map((node) => node.depth).sort((a, b) => a - b);
  openTo((depths[FIRST_ROWS] ?? Infinity) - 1);
}
