"""EEG and ECG: electrode positions, classification of sources, and removal of artefacts."""
