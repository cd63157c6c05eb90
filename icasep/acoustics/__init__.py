"""Separation of convolutive and underdetermined audio mixtures in the STFT domain.

The methods are `auxiva`, `ilrma`, `room` and `sparse`. `room` combines `wpe`, `detection.speaker_count`,
`cacgmm`, `overiva`, `fdica`, `multichannel_wiener` and `underdetermined`. `permutation_alignment` and
`projection_back` resolve the order and the scale of the outputs in each frequency bin. `transforms` holds the
fitted models.

Spectra have shape (channel_count, bin_count, frame_count), and per-bin matrices (row_count, column_count,
bin_count), unless a docstring says otherwise. Equations index sources by n, bins by f and frames by t.
"""
