// Lists what is wrong with the page's layout, as the browser measures it.
(() => {
  const problems = [];
  const edges = (e) => e.getBoundingClientRect();
  const within = (a, b) => a.left >= b.left - 1 && a.right <= b.right + 1 && a.top >= b.top - 1 && a.bottom <= b.bottom + 1;
  const overlap = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1;
  if (document.documentElement.scrollWidth > innerWidth) problems.push("the page scrolls sideways");
  for (const cell of document.querySelectorAll("td, th")) {
    if (cell.scrollWidth > cell.clientWidth + 1) problems.push("cut off: " + cell.textContent);
  }
  const pictures = [...document.querySelectorAll(".picture")].filter((p) => edges(p).width > 0);
  if (pictures.length * 2 !== document.querySelectorAll(".picture").length || !pictures.length) problems.push("not one picture for each set-up");
  for (const picture of pictures) {
    const labels = [...picture.querySelectorAll("text")];
    const boxes = labels.map(edges);
    if (matchMedia("screen").matches && parseFloat(getComputedStyle(picture).fontSize) * picture.getScreenCTM().a < 10) problems.push("too small to read");
    labels.forEach((label, i) => {
      const frame = edges(label.parentNode.querySelector("rect"));
      if (!within(boxes[i], frame) || !within(boxes[i], edges(picture))) problems.push("overflows: " + label.textContent);
      if (boxes.slice(0, i).some((other) => overlap(boxes[i], other))) problems.push("overlaps: " + label.textContent);
    });
  }
  return problems.join("\n");
})()
