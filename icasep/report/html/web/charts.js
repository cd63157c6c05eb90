// uPlot charts that follow the page's colour scheme and their container's size.
const charts = [];
const colorCache = new Map();

// A canvas cannot use CSS variables, so they are resolved through a temporary element.
function resolveColor(name) {
  if (!colorCache.has(name)) {
    const probe = document.body.appendChild(document.createElement("i"));
    probe.style.cssText = `forced-color-adjust: none; color: var(--${name})`;
    colorCache.set(name, getComputedStyle(probe).color);
    probe.remove();
  }
  return colorCache.get(name);
}

for (const query of ["(prefers-color-scheme: dark)", "(forced-colors: active)"]) {
  matchMedia(query).addEventListener("change", () => {
    colorCache.clear();
    for (const plot of charts) plot.redraw(true, true);
  });
}

const formatNumber = (value, digitCount = 9) => String(+value.toPrecision(digitCount));

function createSeries(colorName, options) {
  return { stroke: () => resolveColor(colorName), width: 1, points: { show: false }, ...options };
}

// Widens a vertical axis for long tick labels, as with EEG in volts.
const createAxisSizer = minWidth => (_, labels) => Math.max(minWidth, ...(labels ?? []).map(label => 7 * label.length + 4));

function createAxis(size, formatTick, options) {
  return {
    size,
    gap: 2,
    font: "11px system-ui, sans-serif",
    stroke: () => resolveColor("muted"),
    ticks: { show: false },
    grid: { stroke: () => resolveColor("border"), width: 1 },
    values: (_, ticks) => ticks.map(value => value == null ? "" : formatTick(value)),
    ...options,
  };
}

function createChart(element, options, series) {
  const getSize = () => ({ width: element.clientWidth, height: element.clientHeight });
  const defaults = { legend: { show: false }, cursor: { show: false }, padding: [8, 20, 0, 0] };
  const plot = new uPlot({ ...getSize(), ...defaults, ...options }, series, element);
  new ResizeObserver(() => element.clientWidth && plot.setSize(getSize())).observe(element);
  charts.push(plot);
  return plot;
}

// A page may have hundreds of plots, so each is created only when it nears the viewport, or before printing.
function runWhenVisible(element, callback) {
  const runOnce = () => {
    observer.disconnect();
    removeEventListener("beforeprint", runOnce);
    callback();
  };
  const observer = new IntersectionObserver(entries => {
    if (entries.some(entry => entry.isIntersecting)) runOnce();
  }, { rootMargin: "300px" });
  observer.observe(element);
  addEventListener("beforeprint", runOnce);
}

// uPlot's values for a scale's `distr`.
const LINEAR_SCALE = 1;
const LOG_SCALE = 3;

function createSpectrumChart(element, levelsDb) {
  const frequencies = Array.from(levelsDb, (_, i) => (i + 1) * samplesPerUnit / data.frameLength);
  const tickPattern = data.sampleRate ? /^[13]e/ : /^1e/;
  const filterTicks = (_, ticks) => ticks.map(value => tickPattern.test(value.toExponential(0)) ? value : null);
  const grid = { stroke: () => resolveColor("border"), width: 1, filter: filterTicks };
  return createChart(element, {
    scales: { x: { time: false, distr: LOG_SCALE, range: (_, min, max) => [min, max] }, y: { range: [-62, 3] } },
    axes: [createAxis(20, formatNumber, { filter: filterTicks, grid }), createAxis(30, formatNumber, { space: 25 })],
    series: [{}, createSeries("primary", { width: 1.3 })],
  }, [frequencies, levelsDb]);
}

// `key` is "change", on a logarithmic scale, or "objective".
function createConvergenceChart(element, key) {
  const isLogarithmic = key === "change";
  const values = data.convergence[key].map(value => value === null ? null : clamp(value, isLogarithmic ? 1e-16 : -1e20, 1e20));
  return createChart(element, {
    scales: { x: { time: false }, y: { distr: isLogarithmic ? LOG_SCALE : LINEAR_SCALE } },
    axes: [
      createAxis(20, value => Number.isInteger(value) ? value : ""),
      createAxis(createAxisSizer(60), value => isLogarithmic ? value.toExponential(0) : formatNumber(value, 5)),
    ],
    series: [{}, createSeries("primary", { points: { size: 4 } })],
  }, [data.convergence.iteration, values]);
}

for (const element of queryAll("[data-curve]")) {
  runWhenVisible(element, () => createConvergenceChart(element, element.dataset.curve));
}
