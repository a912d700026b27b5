// Choosing and sorting. All that the page says is in it already, so it can be read without this script.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const sections = [...document.querySelectorAll("section.job")];
const view = StructureView.create(data.plddtBands);
const all = (parent, selector) => [...parent.querySelectorAll(selector)];

/** Call `choose` with the number in a row's `data-NAME`, when the row is clicked or Enter is pressed on it. */
function onRows(parent, name, choose) {
  for (const row of all(parent, `tr[data-${name}]`)) {
    row.addEventListener("click", () => choose(Number(row.dataset[name])));
    row.addEventListener("keydown", (event) => event.key === "Enter" && row.click());
  }
}

function markRows(parent, name, chosen) {
  for (const row of all(parent, `tr[data-${name}]`)) row.setAttribute("aria-selected", Number(row.dataset[name]) === chosen);
}

/** Numbers go highest first and text from A, and a second click turns that round. Empty cells stay last. */
function sortBy(heading) {
  const table = heading.closest("table"), isNumber = heading.classList.contains("number");
  const earlier = heading.getAttribute("aria-sort"), rising = earlier ? earlier === "descending" : !isNumber;
  const valueOf = (row) => row.cells[heading.cellIndex].dataset.value ?? row.cells[heading.cellIndex].textContent;
  const compare = isNumber ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
  const rows = [...table.tBodies[0].rows].map((row) => [valueOf(row), row]);
  rows.sort(([a], [b]) => (a === "") - (b === "") || (rising ? compare(a, b) : compare(b, a)));
  for (const [, row] of rows) table.tBodies[0].append(row);
  for (const other of all(table, "th")) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
}

function residueName(model, residue) {
  const chain = model.chains[model.starts.findLastIndex((start) => start <= residue)];
  return `${data.aminoAcids[model.letters[residue]] ?? "residue"} ${model.numbers[residue]} of ${chain}`;
}

/** Say which residues are under the pointer, and read their error back from the picture's colour. */
function followPointer(figure, model) {
  const plot = figure.querySelector("svg"), pixel = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const picture = Object.assign(new Image(), { src: plot.querySelector("image").getAttribute("href") });
  plot.addEventListener("pointermove", (event) => {
    const box = plot.getBoundingClientRect(), size = model.numbers.length;
    const at = (share) => Math.min(size - 1, Math.max(0, Math.floor(size * share)));
    const column = at((event.clientX - box.left) / box.width), row = at((event.clientY - box.top) / box.height);
    pixel.drawImage(picture, Math.floor(column / model.paeWidth), Math.floor(row / model.paeWidth), 1, 1, 0, 0, 1, 1);
    const colour = pixel.getImageData(0, 0, 1, 1).data;
    const distance = ([, own]) => Math.hypot(...own.map((value, channel) => value - colour[channel]));
    const [error] = data.paeScale.reduce((best, level) => (distance(level) < distance(best) ? level : best));
    figure.querySelector(".pointed").textContent =
      `Seen from ${residueName(model, row)}, the place of ${residueName(model, column)} is uncertain by ${error} Å.`;
  });
}

/** Connect a job's controls, and return the function that shows its present choice. */
function connect(section, job) {
  const choice = { model: 0, kind: null, link: null, colouring: "chain", showLinks: true };
  const control = (name) => section.querySelector(`.controls .${name}`);
  const nameResidue = (model, residue) => (section.querySelector(".clicked").textContent = residueName(model, residue));

  function choose(changes, refocus = false) {
    Object.assign(choice, changes);
    for (const name of ["model", "kind", "link"]) markRows(section, name, choice[name]);
    control("model").value = choice.model;
    control("colouring").value = choice.colouring;
    for (const legend of all(section, "[data-colouring]")) legend.hidden = legend.dataset.colouring !== choice.colouring;
    for (const figure of all(section, "figure.pae")) figure.hidden = Number(figure.dataset.model) !== choice.model;
    const boxes = (job.models[choice.model].kinds[choice.kind]?.boxes ?? []).flatMap(([a, b]) => [[a, b], [b, a]]);
    const outline = boxes.map(([[left, right], [top, bottom]]) => `M${left} ${top}H${right}V${bottom}H${left}Z`).join("");
    section.querySelector("figure.pae:not([hidden]) .chosen")?.setAttribute("d", outline);
    view?.show(section.querySelector(".stage"), job, choice, refocus, nameResidue);
  }

  function chooseAndReveal(changes, refocus) {
    choose(changes, refocus);
    section.querySelector(".stage").scrollIntoView({ block: "nearest", behavior: "smooth" });
  }

  onRows(section, "model", (model) => chooseAndReveal({ model }));
  onRows(section, "kind", (kind) => chooseAndReveal({ kind: kind === choice.kind ? null : kind, link: null }, true));
  onRows(section, "link", (link) => chooseAndReveal({ link: link === choice.link ? null : link, kind: null }, true));
  control("model").addEventListener("change", ({ target }) => choose({ model: Number(target.value) }));
  control("colouring").addEventListener("change", ({ target }) => choose({ colouring: target.value }));
  control("show-links")?.addEventListener("change", ({ target }) => choose({ showLinks: target.checked }));
  for (const figure of all(section, "figure.pae")) {
    if (figure.querySelector("svg")) followPointer(figure, job.models[figure.dataset.model]);
  }
  return () => choose({}, true);
}

const showers = sections.map((section, index) => connect(section, data.jobs[index]));

function openJob(index) {
  sections.forEach((section, place) => (section.hidden = place !== index));
  markRows(document, "job", index);
  showers[index]();
}

for (const heading of all(document, "th")) heading.addEventListener("click", () => sortBy(heading));
onRows(document, "job", openJob);
// The text appears first, since a large model takes a moment to draw.
setTimeout(() => openJob(0), 50);
