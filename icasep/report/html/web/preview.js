// One channel with and without the selected sources, remixed from the sources' details.
// The same as in audio_clips.py.
const PEAK_AMPLITUDE = 29000;

const preview = new Timeline(
  getElement("preview").querySelector(".timeline"), ["secondary", "primary"], data.detail.start, data.detail.length,
);
const allSourceIndices = data.sources.map((_, index) => index);
data.channels.forEach((channel, index) => getElement("channel").add(new Option(channel.name, index)));

const computeEnergy = values => values.reduce((sum, value) => sum + value * value, 0);
const computePeak = values => values.reduce((peak, value) => Math.max(peak, Math.abs(value)), 1e-30);

function mixSources({ weights }, sourceIndices) {
  const sum = new Float32Array(getDetail(0).length);
  for (const index of sourceIndices) {
    const samples = getDetail(index), weight = weights[index];
    for (let i = 0; i < sum.length; i++) sum[i] += weight * samples[i];
  }
  return sum;
}

// Compares the fraction of power that is removed, which does not depend on the channel's unit.
function findMostChangedChannel(removedIndices) {
  const computeLoss = ({ weights }) => computeEnergy(removedIndices.map(index => weights[index])) / (computeEnergy(weights) || 1);
  return data.channels.reduce((best, channel) => computeLoss(channel) > computeLoss(best) ? channel : best);
}

function formatRetainedVariance(channel, before, after) {
  const percent = Math.round(100 * computeEnergy(after) / (computeEnergy(before) || 1));
  const text = getElement("incomplete")
    ? `In ${channel.name}, the sources on this page keep ${percent}% of their variance`
    : `${channel.name} keeps ${percent}% of its variance`;
  return data.detail.length < data.sampleCount ? `${text} in this segment.` : `${text}.`;
}

// If `focusIndex` is the index of a source, the view moves to that source's initial view.
function updatePreview(removedIndices, focusIndex) {
  const retainedIndices = allSourceIndices.filter(index => !removedIndices.includes(index));
  const channel = data.channels[getElement("channel").value] ?? findMostChangedChannel(removedIndices);
  const before = mixSources(channel, allSourceIndices);
  const after = mixSources(channel, retainedIndices);
  const envelope = computeEnvelope(before, Math.ceil(before.length / SVG_WIDTH));
  preview.setTraces([{ detail: before }, { detail: after }], envelope, Math.sqrt(computeEnergy(channel.weights)));
  preview.setView(...data.sources[focusIndex]?.initialView ?? [preview.viewStart, preview.viewLength]);

  const hasSelection = removedIndices.length > 0;
  getElement("channel-name").textContent = channel.name + (channel.unit ? ` (${channel.unit})` : "");
  getElement("change").textContent = hasSelection ? formatRetainedVariance(channel, before, after) : "No source is selected.";
  if (data.playbackRate) updatePreviewPlayer(hasSelection ? retainedIndices : null);
}

// Loads the remix into the "After" player, or hides that if `retainedIndices` is null.
function updatePreviewPlayer(retainedIndices) {
  const player = getElement("after").querySelector("audio");
  const { currentTime, paused } = player;
  getElement("after").hidden = !retainedIndices;
  if (!retainedIndices) return player.pause();

  const channel = data.channels.find(({ name }) => name === data.referenceChannel) ?? data.channels[0];
  const after = mixSources(channel, retainedIndices);
  const gain = PEAK_AMPLITUDE / Math.max(computePeak(mixSources(channel, allSourceIndices)), computePeak(after));
  // All clips have the same length and rate, and therefore the same header. 60 characters decode to 45 bytes.
  const header = decodeBase64(getClipBase64(0).slice(0, 60)).subarray(0, WAV_HEADER_BYTES);
  URL.revokeObjectURL(player.src);
  player.src = URL.createObjectURL(new Blob([header, new Int16Array(after.map(value => value * gain))], { type: "audio/wav" }));
  if (activePlayer === player) player.currentTime = currentTime;
  if (!paused) player.play();
}
