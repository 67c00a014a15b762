"use strict";
const { figures, index, darkColors } = JSON.parse(document.getElementById("data").textContent);
const searchBox = document.getElementById("search");
const resultLine = document.getElementById("result");
const relatedLine = document.getElementById("related");
const explainBlock = document.getElementById("explain");
const isDark = matchMedia("(prefers-color-scheme: dark)").matches;
const MAX_PARTIAL_MATCHES = 5;
// The plots whose points carry their rows as customdata.
const searchablePlots = [];

// Replaces colors in place, in every attribute whose name, or an ancestor's, contains "color".
function applyDarkColors(spec, isColor = false) {
  for (const [key, value] of Object.entries(spec)) {
    const holdsColor = isColor || key.includes("color");
    if (typeof value === "string") {
      if (holdsColor && Object.hasOwn(darkColors, value)) spec[key] = darkColors[value];
    } else if (value && typeof value === "object" && !["x", "y", "hovertext"].includes(key)) {
      applyDarkColors(value, holdsColor);
    }
  }
}

async function drawFigure(name, figure) {
  const plot = document.getElementById(`plot-${name}`);
  const isSearchable = figure.data.some((trace) => trace.customdata);
  if (isDark) applyDarkColors(figure);
  // On a touch screen a drag must scroll the page, until a tool is selected.
  if (!isSearchable || matchMedia("(pointer: coarse)").matches) figure.layout.dragmode = false;
  for (const { customdata, marker } of figure.data) {
    if (!customdata || plot.clientWidth > 420) continue;
    marker.size *= 0.75;
    marker.line.width *= 0.75;
  }
  const config = {
    responsive: true,
    displaylogo: false,
    showTips: false,
    displayModeBar: isSearchable && "hover",
    modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
  };
  await Plotly.newPlot(plot, { ...figure, config });
  if (!isSearchable || !index) return;
  searchablePlots.push(plot);
  plot.on("plotly_click", ({ points }) => selectEntry(findEntry(points[0].customdata)));
}

// An entry is a position in the search index. A row is a position among all examples.
const findEntry = (row) => (index.rows ? index.rows.indexOf(row) : row);
const getRow = (entry) => (index.rows ? index.rows[entry] : entry);

// Returns the axis range, moved to center the value if the value is outside it.
function includeInRange([low, high], value) {
  if (low <= value && value <= high) return [low, high];
  return [value - (high - low) / 2, value + (high - low) / 2];
}

// Points an arrow at the row in each plot, and brings it into view. Returns whether it is drawn.
function markRow(row) {
  let isDrawn = false;
  for (const plot of searchablePlots) {
    const trace = plot.data.find(({ customdata }) => customdata?.includes(row));
    if (!trace) {
      if (plot.layout.annotations?.length) Plotly.relayout(plot, { annotations: [] });
      continue;
    }
    isDrawn = true;
    if (trace.visible === "legendonly") {
      const hidden = plot.data.flatMap((t, i) => (t.legendgroup === trace.legendgroup ? [i] : []));
      Plotly.restyle(plot, { visible: true }, hidden);
    }
    const point = trace.customdata.indexOf(row);
    const [x, y] = [trace.x[point], trace.y[point]];
    const { xaxis, yaxis } = plot.layout;
    const [xRange, yRange] = [includeInRange(xaxis.range, x), includeInRange(yaxis.range, y)];
    const side = x < (xRange[0] + xRange[1]) / 2 ? 1 : -1;
    const [fill, text] = isDark ? ["white", "black"] : ["black", "white"];
    const annotation = {
      x, y, text: trace.hovertext[point].split("<br>")[0],
      ax: 30 * side, ay: y < (yRange[0] + yRange[1]) / 2 ? -34 : 34,
      xanchor: side > 0 ? "left" : "right", standoff: 4, arrowhead: 2, arrowwidth: 2,
      arrowcolor: fill, bgcolor: fill, borderpad: 4, font: { color: text },
    };
    const hasMoved = xRange[0] !== xaxis.range[0] || yRange[0] !== yaxis.range[0];
    const view = hasMoved ? { "xaxis.range": xRange, "yaxis.range": yRange } : {};
    Plotly.relayout(plot, { annotations: [annotation], ...view });
  }
  return isDrawn;
}

function createEntryButton(entry) {
  const button = document.createElement("button");
  button.type = "button";
  button.textContent = index.ids[entry];
  button.onclick = () => selectEntry(entry);
  return button;
}

const joinWithCommas = (items) => items.flatMap((item, i) => (i ? [", ", ...item] : item));

function listRelated(entry) {
  if (!index.related) return [];
  const { title, counts, targets, otherIds, values, codes } = index.related;
  if (counts[entry] < 0) return [`${title}: this page holds them only for drawn nodes.`];
  const start = counts.slice(0, entry).reduce((sum, count) => sum + Math.max(count, 0), 0);
  const items = targets.slice(start, start + counts[entry]).map((target, i) => [
    target < index.ids.length ? createEntryButton(target) : otherIds[target - index.ids.length],
    ` (${values[codes[start + i]]})`,
  ]);
  return [`${title}: `, ...(items.length ? joinWithCommas(items) : ["none"]), "."];
}

function showExplainCommand(id) {
  if (!explainBlock) return;
  // The index holds only the two ends of a long id.
  explainBlock.hidden = id === undefined || [...id].length >= index.idWidth;
  if (explainBlock.hidden) return;
  const quoted = /^[\w@%+=:,./-]+$/.test(id) ? id : `'${id.replaceAll("'", `'"'"'`)}'`;
  const { shellCommand } = explainBlock.dataset;
  explainBlock.textContent = shellCommand
    ? `${shellCommand} --node ${quoted}`
    : `model.explain(graph, ${JSON.stringify(id)})`;
}

function showEntry(entry) {
  const name = document.createElement("b");
  name.textContent = index.ids[entry];
  const attributes = index.attributes
    .filter(({ values, codes }) => values[codes[entry]] !== null)
    .map(({ title, values, codes }) => ` · ${title}: ${values[codes[entry]]}`);
  const nearest = index.nearestDrawn?.[entry] ?? -1;
  let location = ["The arrow marks it."];
  if (nearest >= 0 && nearest !== entry) {
    markRow(nearest);
    location = ["It is not drawn. The arrow marks the nearest drawn node, ", createEntryButton(nearest), "."];
  } else if (!markRow(getRow(entry))) {
    location = [index.nearestDrawn ? "It has no path to a drawn node." : "It is not in the drawn sample."];
  }
  resultLine.replaceChildren(name, `${attributes.join("")}. `, ...location);
  relatedLine.replaceChildren(...listRelated(entry));
  showExplainCommand(index.ids[entry]);
}

function selectEntry(entry) {
  searchBox.value = index.ids[entry];
  showEntry(entry);
}

function runSearch() {
  const { ids, idWidth } = index;
  const characters = [...searchBox.value];
  const query = characters.length <= idWidth ? searchBox.value
    : `${characters.slice(0, idWidth >> 1).join("")}…${characters.slice(-((idWidth - 1) >> 1)).join("")}`;
  const normalized = query.trim().toLowerCase();
  const matches = normalized ? [...ids.keys()].filter((i) => ids[i].toLowerCase().includes(normalized)) : [];
  const entry = [ids.indexOf(query), ids.indexOf(query.trim())].find((i) => i >= 0)
    ?? matches.find((i) => ids[i].toLowerCase() === normalized);
  if (entry !== undefined) return showEntry(entry);
  markRow(-1);
  relatedLine.replaceChildren();
  showExplainCommand(undefined);
  resultLine.textContent = normalized ? `“${query}” ${index.notFound}` : index.scope;
  if (!matches.length) return;
  const buttons = matches.slice(0, MAX_PARTIAL_MATCHES).map((i) => [createEntryButton(i)]);
  const ending = matches.length > MAX_PARTIAL_MATCHES ? ", …" : ".";
  resultLine.append(" Ids that contain it: ", ...joinWithCommas(buttons), ending);
}

function sortTable(header) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of header.parentElement.children) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const getText = (row) => row.cells[header.cellIndex].textContent;
  const getNumber = (row) => parseFloat(getText(row).replaceAll(",", ""));
  const compareRows = header.classList.contains("number")
    ? (a, b) => isNaN(getNumber(a)) - isNaN(getNumber(b)) || sign * (getNumber(a) - getNumber(b))
    : (a, b) => sign * getText(a).localeCompare(getText(b), "en", { numeric: true });
  const body = header.closest("table").tBodies[0];
  body.append(...[...body.rows].sort(compareRows));
}

for (const button of document.querySelectorAll("th button")) {
  button.onclick = () => sortTable(button.parentElement);
}
// These are buttons because a link to an anchor would navigate away inside a notebook's frame.
for (const button of document.querySelectorAll("nav button")) {
  button.onclick = () => document.getElementById(button.dataset.target).scrollIntoView();
}
searchBox?.addEventListener("input", runSearch);
(async () => {
  for (const [name, figure] of Object.entries(figures)) {
    await drawFigure(name, figure);
    await new Promise((resolve) => setTimeout(resolve));
  }
  if (searchBox?.value) runSearch();
  document.body.dataset.ready = "true";
})();
