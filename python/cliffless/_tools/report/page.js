"use strict";

// Sorts a table by the column whose heading is pressed: numbers largest first, text from A, and
// the other way on a second press. Entries without a value go last either way.
function sortBy(heading) {
  const isNumeric = heading.classList.contains("number");
  const before = heading.getAttribute("aria-sort");
  const ascends = before ? before === "descending" : !isNumeric;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascends ? "ascending" : "descending");

  const collator = new Intl.Collator(undefined, { numeric: true });
  const compare = isNumeric ? (a, b) => (a > b) - (a < b) : collator.compare;
  const body = heading.closest("table").tBodies[0];
  const entries = Array.from(body.rows, (row) => {
    const cell = row.cells[heading.cellIndex];
    const key = isNumeric ? Number(cell.dataset.value) : cell.textContent;
    return { row, key, isBlank: key === "" || Number.isNaN(key) };
  });
  entries.sort((a, b) => a.isBlank - b.isBlank || compare(a.key, b.key) * (ascends ? 1 : -1));
  for (const { row } of entries) body.append(row);
}

for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => sortBy(heading));
}
