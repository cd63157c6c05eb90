// The plots of each source, and the sort order of the cards.
// In standard deviations.
const MIN_AXIS_AMPLITUDE = 3;
const THUMBNAIL_PIXELS = 150;

data.sources.forEach((source, index) => {
  const card = getElement(`source-${index + 1}`);
  runWhenVisible(card, () => {
    const envelope = { minimum: decodeInt16(source.minimum), maximum: decodeInt16(source.maximum) };
    source.timeline = new Timeline(card.querySelector(".timeline"), ["primary"], 0, data.sampleCount);
    source.timeline.setTraces([{ detail: getDetail(index), envelope }], envelope, MIN_AXIS_AMPLITUDE);
    source.timeline.setView(...source.initialView);
    if (source.spectrum) createSpectrumChart(card.querySelector(".spectrum"), decodeInt16(source.spectrum));
  });
});

queryAll(".thumbnail").forEach((svg, index) => {
  const [start, length] = data.sources[index].initialView;
  const [, minimum, maximum] = computePlotSeries(start, start + length, THUMBNAIL_PIXELS, { detail: getDetail(index) });
  drawEnvelope(svg, { minimum, maximum });
});

for (const row of queryAll(".activity-row")) {
  addPlayhead(row, position => position / data.sampleCount);
  row.onclick = event => seekPlayer(getPointerFraction(row, event) * data.sampleCount);
}

// Labels sort alphabetically with unlabelled sources last, and statistics in descending order.
function compareSources(key, a, b) {
  if (key === "number") return a.number - b.number;
  if (key === "label") return !a.label - !b.label || a.label.localeCompare(b.label);
  return b[key] - a[key];
}

getElement("sort").onchange = ({ target: { value: key } }) => {
  const tiles = queryAll(".tile");
  tiles.sort(({ dataset: a }, { dataset: b }) => compareSources(key, a, b) || compareSources("number", a, b));
  for (const tile of tiles) {
    getElement("overview").append(tile);
    getElement("sources").append(getElement(`source-${tile.dataset.number}`));
  }
};
