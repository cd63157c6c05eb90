// A zoomable time course above a minimap of the whole range, and the playheads that follow the active player.
const MIN_VIEW_SAMPLES = 16;
// The width of the SVG viewBox of a minimap or thumbnail. Its height is 1.
const SVG_WIDTH = 1000;
// A pointer that moves less than this is a click, not a drag.
const CLICK_TOLERANCE_PIXELS = 4;
const PAN_BY_KEY = { ArrowLeft: -0.5, ArrowRight: 0.5 };
const ZOOM_BY_KEY = { ArrowUp: 0.5, ArrowDown: 2 };

const playheadUpdaters = [];

// `toFraction` converts a position to a fraction of the element's width.
function addPlayhead(element, toFraction) {
  const playhead = Object.assign(document.createElement("div"), { className: "playhead", hidden: true });
  element.appendChild(playhead);
  playheadUpdaters.push(position => {
    playhead.hidden = false;
    playhead.style.left = `${100 * toFraction(position)}%`;
  });
}

function updatePlayheads() {
  if (!activePlayer) return;
  const position = data.detail.start + activePlayer.currentTime * data.sampleRate;
  for (const updatePlayhead of playheadUpdaters) updatePlayhead(position);
}

function animatePlayheads(player) {
  updatePlayheads();
  if (!player.paused) requestAnimationFrame(() => animatePlayheads(player));
}

addEventListener("seeking", updatePlayheads, true);
addEventListener("play", ({ target }) => animatePlayheads(target), true);

function seekPlayer(position) {
  const { start, length } = data.detail;
  if (position >= start && position <= start + length) {
    (activePlayer ?? getPlayer(0)).currentTime = (position - start) / data.sampleRate;
  }
}

function getPointerFraction(element, event) {
  const bounds = element.getBoundingClientRect();
  return (event.clientX - bounds.left) / bounds.width;
}

// Full scale is the 99.8th percentile of the columns, so that one outlier does not flatten the rest.
function drawEnvelope(svg, { minimum, maximum }) {
  const peaks = Float32Array.from(maximum, (value, i) => Math.max(value, -minimum[i])).sort();
  const fullScale = peaks[Math.floor(0.998 * (peaks.length - 1))] || 1;
  const toPoints = values => Array.from(
    values,
    (value, i) => `${SVG_WIDTH * (i + 0.5) / values.length} ${clamp(0.5 - value / fullScale / 2, 0, 1)}`,
  );
  svg.firstChild.setAttribute("d", `M${[...toPoints(maximum), ...toPoints(minimum).reverse()].join("L")}Z`);
}

class Timeline {
  // `colorNames` has one entry per trace. The view is confined to the `length` samples from `start`.
  constructor(figure, colorNames, start, length) {
    Object.assign(this, { figure, start, length, viewStart: start, viewLength: length, traces: [], minAmplitude: 0 });
    this.minimap = figure.querySelector(".minimap");
    const getXRange = () => [this.viewStart / samplesPerUnit, (this.viewStart + this.viewLength) / samplesPerUnit];
    const getYRange = (_, min, max) =>
      uPlot.rangeNum(Math.min(min, -this.minAmplitude), Math.max(max, this.minAmplitude), 0.05, true);
    // Each trace is a filled band between two series, its minimum and its maximum.
    this.plot = createChart(figure.querySelector(".chart"), {
      scales: { x: { time: false, range: getXRange }, y: { range: getYRange } },
      axes: [
        createAxis(20, value => formatNumber(value) + (data.sampleRate ? " s" : ""), { space: 70 }),
        createAxis(createAxisSizer(44), value => formatNumber(value, 3), { space: 25 }),
      ],
      series: [{}, ...colorNames.flatMap(name => [createSeries(name), createSeries(name)])],
      bands: colorNames.map((name, i) => ({ series: [2 * i + 2, 2 * i + 1], fill: () => resolveColor(name) })),
      hooks: { drawClear: [plot => this.drawExcludedRanges(plot)] },
    }, [[], ...colorNames.flatMap(() => [[], []])]);
    this.addKeyboardControls();
    this.addPointerControls();
    if (data.playbackRate) addPlayhead(this.plot.over, position => this.toViewFraction(position));
  }

  // The y axis spans at least ±`minAmplitude`, so that a quiet segment is not magnified.
  setTraces(traces, envelope, minAmplitude) {
    Object.assign(this, { traces, minAmplitude });
    drawEnvelope(this.minimap, envelope);
  }

  setView(viewStart, viewLength) {
    this.viewLength = this.clampViewLength(viewLength);
    this.viewStart = clamp(viewStart, this.start, this.start + this.length - this.viewLength);
    const viewStop = this.viewStart + this.viewLength;
    const series = this.traces.map(trace => computePlotSeries(this.viewStart, viewStop, 2 * this.plot.width, trace));
    const times = series[0][0].map(position => position / samplesPerUnit);
    this.plot.setData([times, ...series.flatMap(([, minima, maxima]) => [minima, maxima])]);
    this.minimap.lastChild.setAttribute("x", SVG_WIDTH * (this.viewStart - this.start) / this.length);
    this.minimap.lastChild.setAttribute("width", SVG_WIDTH * this.viewLength / this.length);
    updatePlayheads();
  }

  // Multiplies the view's length by `factor`. The point at `anchorFraction` of its width stays fixed.
  zoomView(factor, anchorFraction = 0.5) {
    const viewLength = this.clampViewLength(this.viewLength * factor);
    this.setView(this.viewStart + anchorFraction * (this.viewLength - viewLength), viewLength);
  }

  panView(fraction) {
    this.setView(this.viewStart + fraction * this.viewLength, this.viewLength);
  }

  clampViewLength(viewLength) {
    return Math.min(Math.max(viewLength, MIN_VIEW_SAMPLES), this.length);
  }

  toViewFraction(position) {
    return (position - this.viewStart) / this.viewLength;
  }

  drawExcludedRanges({ ctx, bbox }) {
    const toPixel = position => bbox.left + bbox.width * clamp(this.toViewFraction(position), 0, 1);
    ctx.save();
    ctx.fillStyle = "#8884";
    for (const [start, stop] of data.excludedRanges) {
      ctx.fillRect(toPixel(start), bbox.top, toPixel(stop) - toPixel(start), bbox.height);
    }
    ctx.restore();
  }

  addKeyboardControls() {
    this.figure.querySelector(".chart").onkeydown = event => {
      if (event.key in PAN_BY_KEY) this.panView(PAN_BY_KEY[event.key]);
      else if (event.key in ZOOM_BY_KEY) this.zoomView(ZOOM_BY_KEY[event.key]);
      else return;
      event.preventDefault();
    };
  }

  addPointerControls() {
    const overlay = this.plot.over;
    for (const button of queryAll("[data-zoom]", this.figure)) button.onclick = () => this.zoomView(+button.dataset.zoom);

    // A touchpad pinch arrives as a wheel event with Ctrl. A vertical wheel alone still scrolls the page.
    overlay.addEventListener("wheel", event => {
      if (event.ctrlKey || event.metaKey) {
        this.zoomView(2 ** clamp(event.deltaY / 100, -0.5, 0.5), getPointerFraction(overlay, event));
      } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
        this.panView(event.deltaX / overlay.clientWidth);
      } else {
        return;
      }
      event.preventDefault();
    }, { passive: false });

    overlay.onpointerdown = downEvent => {
      const { viewStart } = this;
      overlay.setPointerCapture(downEvent.pointerId);
      overlay.onpointermove = moveEvent => {
        const fraction = (downEvent.clientX - moveEvent.clientX) / overlay.clientWidth;
        this.setView(viewStart + fraction * this.viewLength, this.viewLength);
      };
      overlay.onlostpointercapture = () => overlay.onpointermove = null;
      overlay.onpointerup = upEvent => {
        const isClick = Math.abs(upEvent.clientX - downEvent.clientX) < CLICK_TOLERANCE_PIXELS;
        if (data.playbackRate && isClick) {
          seekPlayer(this.viewStart + getPointerFraction(overlay, upEvent) * this.viewLength);
        }
      };
    };

    this.minimap.onpointerdown = this.minimap.onpointermove = event => {
      if (!event.buttons) return;
      const center = this.start + getPointerFraction(this.minimap, event) * this.length;
      this.setView(center - this.viewLength / 2, this.viewLength);
    };
  }
}
