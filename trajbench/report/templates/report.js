// A heading sorts its table. Cells without a number go last in both directions.
for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const heading = button.closest("th"), body = heading.closest("table").tBodies[0];
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const cells = [...body.rows].map(row => row.cells[heading.cellIndex]);
    const numeric = cells.some(cell => "value" in cell.dataset);
    cells.sort((a, b) => numeric
      ? ("value" in b.dataset) - ("value" in a.dataset) || sign * (a.dataset.value - b.dataset.value)
      : sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true }));
    body.append(...cells.map(cell => cell.parentElement));
  });
}

// The filter keeps the rows whose estimator or family holds any of its words.
document.getElementById("filter").addEventListener("input", event => {
  const words = event.target.value.toLowerCase().split(/[\s,]+/).filter(Boolean);
  for (const row of document.querySelectorAll("tr[data-about]")) {
    row.hidden = words.length > 0 && !words.some(word => row.dataset.about.toLowerCase().includes(word));
  }
});
