"""Surround channel layouts. A loudspeaker position is represented by its bit in a WAV channel mask."""

from icasep.errors import OutputError
from icasep.io.audio.layout import AudioLayout

FRONT_LEFT = 1 << 0
FRONT_RIGHT = 1 << 1
FRONT_CENTER = 1 << 2
LFE = 1 << 3
BACK_LEFT = 1 << 4
BACK_RIGHT = 1 << 5
BACK_CENTER = 1 << 8
SIDE_LEFT = 1 << 9
SIDE_RIGHT = 1 << 10

# By channel count. FLAC's default layouts have the same positions, in the order of their bits.
OGG_POSITIONS = {
    3: [FRONT_LEFT, FRONT_CENTER, FRONT_RIGHT],
    4: [FRONT_LEFT, FRONT_RIGHT, BACK_LEFT, BACK_RIGHT],
    5: [FRONT_LEFT, FRONT_CENTER, FRONT_RIGHT, BACK_LEFT, BACK_RIGHT],
    6: [FRONT_LEFT, FRONT_CENTER, FRONT_RIGHT, BACK_LEFT, BACK_RIGHT, LFE],
    7: [FRONT_LEFT, FRONT_CENTER, FRONT_RIGHT, SIDE_LEFT, SIDE_RIGHT, BACK_CENTER, LFE],
    8: [FRONT_LEFT, FRONT_CENTER, FRONT_RIGHT, SIDE_LEFT, SIDE_RIGHT, BACK_LEFT, BACK_RIGHT, LFE],
}
LFE_CHANNEL_COUNTS_BY_SUBTYPE = {"VORBIS": (6,), "OPUS": (6, 7, 8)}
FLAC_MASK_TAG = "waveformatextensible_channel_mask"
OPUS_MAPPING_FAMILY_OFFSET = 46
OPUS_SURROUND_FAMILY = b"\1"


def read_loudspeaker_positions(layout: AudioLayout, text_tags: dict[str, list[str]]) -> list[int] | None:
    """Return the loudspeaker position of each channel.

    The result is None if the file declares none, and for mono and stereo, which all formats order alike.
    """
    channel_count = layout.full_signal.channel_count
    if channel_count <= 2:
        return None
    if layout.format == "OGG":
        is_unassigned = (
            layout.subtype == "OPUS"
            and layout.byte_source.read(OPUS_MAPPING_FAMILY_OFFSET, 1) != OPUS_SURROUND_FAMILY
        )
        return None if is_unassigned else OGG_POSITIONS.get(channel_count)
    channel_mask = layout.channel_mask
    if layout.format == "FLAC":
        try:
            channel_mask = int(text_tags[FLAC_MASK_TAG][0], 16)
        except KeyError, ValueError:
            channel_mask = sum(OGG_POSITIONS[channel_count])
    positions = [1 << bit for bit in range(32) if channel_mask >> bit & 1]
    return positions if len(positions) == channel_count else None


def find_ogg_order(positions: list[int]) -> list[int] | None:
    """Return the channel indices in Ogg's order, or None if Ogg has no layout with these positions."""
    if len(positions) <= 6:
        # Up to 5.1 there is one surround pair, which files label as either side or back.
        side_to_back = {SIDE_LEFT: BACK_LEFT, SIDE_RIGHT: BACK_RIGHT}
        positions = [side_to_back.get(position, position) for position in positions]
    ogg_positions = OGG_POSITIONS.get(len(positions), [])
    if set(ogg_positions) != set(positions):
        return None
    return [positions.index(position) for position in ogg_positions]


def has_implicit_lfe(subtype: str, channel_count: int) -> bool:
    """Return whether the encoder low-passes the last channel, as the low-frequency effects (LFE) one."""
    return channel_count in LFE_CHANNEL_COUNTS_BY_SUBTYPE.get(subtype, ())


def check_no_implicit_lfe(subtype: str, channel_count: int) -> None:
    if has_implicit_lfe(subtype, channel_count):
        raise OutputError(
            f"Ogg would treat the last of {channel_count} channels as the subwoofer (LFE) channel, and keep "
            "only its low frequencies. Write a .wav or .flac file."
        )
