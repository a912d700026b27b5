// The 3D view. An atom's `resi` is its residue's place in the model, counted from 0.
"use strict";

const FADED = "#dde1e6", UNMATCHED = "#999999", SATISFIED = "#111111", VIOLATED = "#ff00ff";
const BACKBONE = ["CA", "N", "C", "O"];

class StructureView {
  /** Return a view, or null if the browser has no WebGL. */
  static create(plddtBands) {
    const probe = document.createElement("canvas");
    return probe.getContext("webgl2") || probe.getContext("webgl") ? new StructureView(plddtBands) : null;
  }

  constructor(plddtBands) {
    this.plddtBands = plddtBands;
    this.element = Object.assign(document.createElement("div"), { className: "canvas" });
  }

  /** Draw what `choice` names in `stage`. With `refocus`, move the camera to what has been chosen. */
  show(stage, job, choice, refocus, onClick) {
    const model = job.models[choice.model];
    if (this.element.parentNode !== stage) stage.replaceChildren(this.element);
    this.viewer ??= $3Dmol.createViewer(this.element, { backgroundColor: "white", cartoonQuality: 5 });
    const viewer = this.viewer, isRibbon = model.points.length > 3 * model.numbers.length;
    if (this.model !== model) {
      viewer.removeAllModels();
      if (isRibbon) viewer.addModel(asPdb(model), "pdb");
      else viewer.addModel().addAtoms(asTrace(model));
      viewer.setClickable({}, true, ({ resi }) => onClick(model, resi));
      this.model = model;
    }
    const kind = model.kinds[choice.kind], link = model.links[choice.link];
    const colorfunc = ({ resi }) => this.colourOf(job, model, resi, choice.colouring, kind);
    viewer.setStyle({}, isRibbon ? { cartoon: { colorfunc, arrows: true } } : { stick: { colorfunc, radius: 1.1 } });
    const marked = new Set(link ? link.slice(0, 2) : kind?.residues);
    const selection = { predicate: (atom) => atom.atom === "CA" && marked.has(atom.resi) };
    viewer.addStyle(selection, { sphere: { colorfunc, radius: isRibbon ? 1.5 : 2.4 } });
    this.drawLinks(model, link ? [link] : choice.showLinks ? model.links : [], isRibbon ? 0.35 : 0.9);
    if (refocus) {
      viewer.resize();
      viewer.zoomTo(marked.size ? selection : {});
      viewer.zoom(marked.size ? 0.5 : 1);
      viewer.setSlab(-5000, 5000);
    }
    viewer.render();
  }

  colourOf(job, model, residue, colouring, kind) {
    if (kind?.boxes.length && !kind.boxes.some((box) => box.some(([from, to]) => from <= residue && residue < to))) return FADED;
    if (colouring === "chain") return job.colours[model.standsFor[residue]] ?? UNMATCHED;
    return model.plddt ? this.plddtBands.findLast(([low]) => model.plddt[residue] >= low)[2] : UNMATCHED;
  }

  drawLinks(model, links, radius) {
    this.viewer.removeAllShapes();
    for (const [wanted, color] of [[true, SATISFIED], [false, VIOLATED]]) {
      const shape = this.viewer.addShape({ color });
      for (const [from, to] of links.filter((link) => link?.[2] === wanted)) {
        shape.addCylinder({ start: pointOf(model, from), end: pointOf(model, to), radius });
      }
    }
  }
}

function pointOf(model, residue, atom = 0) {
  const at = (residue * model.points.length) / model.numbers.length + 3 * atom;
  const [x, y, z] = model.points.slice(at, at + 3).map((tenths) => tenths / 10);
  return { x, y, z };
}

function asTrace(model) {
  const breaks = new Set([...model.breaks, model.numbers.length]);
  return model.numbers.map((_, resi) => {
    const bonds = [...(breaks.has(resi) ? [] : [resi - 1]), ...(breaks.has(resi + 1) ? [] : [resi + 1])];
    return { ...pointOf(model, resi), atom: "CA", elem: "C", resi, index: resi, bonds, bondOrder: bonds.map(() => 1) };
  });
}

/** From a PDB file, 3Dmol.js works out the helices and sheets. A new chain letter keeps a ribbon from crossing a break. */
function asPdb(model) {
  const breaks = new Set(model.breaks), lines = [], right = (value, width) => String(value).padStart(width);
  let stretch = 0;
  model.numbers.forEach((_, residue) => {
    stretch += breaks.has(residue);
    const chain = String.fromCharCode(65 + (stretch % 26));
    const places = BACKBONE.map((_, atom) => Object.values(pointOf(model, residue, atom)).map((v) => right(v.toFixed(1), 8)).join(""));
    for (const atom of [1, 0, 2, 3].filter((atom) => !atom || places[atom] !== places[0])) {
      lines.push(`ATOM  ${right(lines.length + 1, 5)}  ${BACKBONE[atom].padEnd(3)} ALA ${chain}${right(residue, 4)}    ${places[atom]}`);
    }
  });
  return lines.join("\n");
}
