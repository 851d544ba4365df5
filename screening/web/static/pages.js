// Conveniences for every page. Each page works without them.

for (const row of document.querySelectorAll(".studies tbody tr:has(a)")) {
  row.addEventListener("click", (event) => {
    if (!event.target.closest("a, [data-no-link]") && getSelection().isCollapsed) row.querySelector("a").click();
  });
}

document.querySelector("[data-tick-all]")?.addEventListener("change", ({ target }) => {
  for (const box of target.form.querySelectorAll("[name=ticked]")) box.checked = target.checked;
});

const search = document.querySelector("[role=search]");
if (search) {
  for (const select of search.querySelectorAll("select")) select.addEventListener("change", () => search.requestSubmit());
  addEventListener("keydown", (event) => {
    if (event.key === "/" && !event.target.matches("input, select")) {
      event.preventDefault();
      search.elements.search.select();
    }
  });
}

const upload = document.querySelector("[data-most-bytes]");
upload?.addEventListener("change", () => {
  const boxes = [...upload.querySelectorAll("[type=file]")];
  const bytes = boxes.flatMap((box) => [...box.files]).reduce((sum, file) => sum + file.size, 0);
  boxes[0].setCustomValidity(bytes > upload.dataset.mostBytes ? "The files are too large in all." : "");
});
