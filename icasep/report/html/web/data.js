// Decoding of the embedded data. Positions are sample indices in the recording.
// Each source has an envelope of the whole recording, and a "detail" segment at full resolution.
const WAV_HEADER_BYTES = 44;

const getElement = id => document.getElementById(id);
const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const clamp = (value, min, max) => Math.max(min, Math.min(max, value));

const data = JSON.parse(getElement("data").textContent);
// The time axes are in seconds or, without a sample rate, in samples.
const samplesPerUnit = data.sampleRate ?? 1;

function decodeBase64(base64) {
  const characters = atob(base64);
  const bytes = new Uint8Array(characters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
  return bytes;
}

function decodeInt16({ scale, base64 }, byteOffset = 0) {
  return new Float32Array(new Int16Array(decodeBase64(base64).buffer, byteOffset)).map(value => value * scale);
}

const getPlayer = sourceIndex => getElement(`source-${sourceIndex + 1}`).querySelector("audio");
const getClipBase64 = sourceIndex => getPlayer(sourceIndex).getAttribute("src").split(",")[1];

// Audio is decoded from the player's clip, so that the page contains it only once.
function getDetail(sourceIndex) {
  const source = data.sources[sourceIndex];
  return source.samples ??= data.playbackRate
    ? decodeInt16({ ...source.detail, base64: getClipBase64(sourceIndex) }, WAV_HEADER_BYTES)
    : decodeInt16(source.detail);
}

// Returns the minimum and maximum of each `columnLength` values.
function computeEnvelope(values, columnLength) {
  const envelope = { minimum: [], maximum: [] };
  for (let start = 0; start < values.length; start += columnLength) {
    let min = Infinity, max = -Infinity;
    for (let i = start, stop = Math.min(start + columnLength, values.length); i < stop; i++) {
      if (values[i] < min) min = values[i];
      if (values[i] > max) max = values[i];
    }
    envelope.minimum.push(min);
    envelope.maximum.push(max);
  }
  return envelope;
}

// Returns [positions, minima, maxima] for a view: from the detail where there is one, and from the envelope elsewhere.
function computePlotSeries(viewStart, viewStop, pixelCount, { detail, envelope }) {
  const { start, length, spacing } = data.detail;
  const columnLength = Math.max(1, Math.floor((viewStop - viewStart) / spacing / pixelCount));
  const toColumn = position => (position - start) / spacing / columnLength;
  const startIndex = clamp((Math.floor(toColumn(viewStart)) - 1) * columnLength, 0, detail.length);
  const stopIndex = clamp((Math.ceil(toColumn(viewStop)) + 1) * columnLength, 0, detail.length);
  const { minimum, maximum } = computeEnvelope(detail.subarray(startIndex, stopIndex), columnLength);
  const points = minimum.map((value, i) => [start + (startIndex + i * columnLength) * spacing, value, maximum[i]]);

  envelope?.minimum.forEach((value, i) => {
    const position = (i + 0.5) * data.samplesPerColumn;
    const isInView = position > viewStart - data.samplesPerColumn && position < viewStop + data.samplesPerColumn;
    const isOutsideDetail = position < start || position > start + length;
    if (isInView && isOutsideDetail) points.push([position, value, envelope.maximum[i]]);
  });
  points.sort((a, b) => a[0] - b[0]);
  return [0, 1, 2].map(row => points.map(point => point[row]));
}
