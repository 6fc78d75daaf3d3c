// Sorting a table by any column. Empty cells come last either way.

const byText = new Intl.Collator(undefined, { numeric: true }).compare;

function sortBy(header) {
  const table = header.closest("table");
  const first = header.matches(".n") ? "descending" : "ascending";
  const order = { ascending: "descending", descending: "ascending" }[header.ariaSort] ?? first;
  table.querySelectorAll("th").forEach((other) => (other.ariaSort = other === header ? order : null));

  const valueOf = (row) => row.cells[header.cellIndex].dataset.value ?? row.cells[header.cellIndex].textContent;
  const compare = header.matches(".n") ? (a, b) => a - b : byText;
  const sign = order === "ascending" ? 1 : -1;
  const rows = [...table.tBodies[0].rows].map((row) => [valueOf(row), row]);
  rows.sort(([a], [b]) => (a === "") - (b === "") || sign * compare(a, b));
  table.tBodies[0].append(...rows.map(([, row]) => row));
}

function addButtons() {
  for (const header of document.querySelectorAll("table.sortable:has(tbody tr + tr) th:not(:has(button))")) {
    const button = Object.assign(document.createElement("button"), { textContent: header.textContent });
    button.addEventListener("click", () => sortBy(header));
    header.replaceChildren(button);
  }
}

addButtons();
document.addEventListener("refreshed", addButtons);
