"""Reads input paths into one recording, dispatching each file to the reader of its format."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from icasep.errors import InputError, OptionError
from icasep.io import formats
from icasep.io.byte_source import STANDARD_STREAM, ByteSource
from icasep.io.recording import Recording
from icasep.io.selection import ChannelSelection, MissingChannelError
lazy from icasep.io.multifile import combine_recordings


def read_recording(
    paths: Sequence[Path],
    *,
    channels: str | None = None,
    sample_rate: float | None = None,
    encoding: str | None = None,
    model_names: Sequence[str] | None = None,
    transpose: bool = False,
    option_name: str = "channels",
    holds_sources: bool = False,
) -> Recording:
    """Read one file, or several simultaneous files as the channels of one recording.

    Parameters
    ----------
    paths : sequence of Path
        `-` is standard input.
    channels : str, optional
        Channel names, 1-based numbers and ranges, as in `Fp1,3,5-8`. By default every signal is read.
    sample_rate : float, optional
        A sample rate in Hz, which overrides the file's.
    encoding : str, optional
        The text encoding of a table. By default it is detected.
    model_names : sequence of str, optional
        The channel names of a saved model. Exactly those are read, in that order.
    transpose : bool
        Whether the rows of a table or an array are its channels.
    option_name : str
        The option that `channels` came from, for error messages.
    holds_sources : bool
        Whether the file holds sources, among which a ramp or a square wave is a signal.
    """
    if sample_rate is not None and not 0 < sample_rate < math.inf:
        raise OptionError(f"--rate must be a positive number of samples per second, not {sample_rate}.")
    selection = ChannelSelection(channels, model_names, encoding, transpose, option_name, holds_sources)
    if len(paths) == 1:
        recording = _read_file(paths[0], selection)
    else:
        all_signals = selection._replace(expression=None, model_names=None)
        recording = combine_recordings([_read_file(path, all_signals) for path in paths], selection)
    recording.sample_rate = sample_rate or recording.sample_rate
    recording.check_sample_rate()
    return recording


def _read_file(path: Path, selection: ChannelSelection) -> Recording:
    """Read one file. Readers raise lower-case clauses, which are prefixed with its name here."""
    display_name = "standard input" if path == STANDARD_STREAM else path
    try:
        if formats.get_mne_format(path):
            return cast(Recording, formats.load_function(formats.MNE_FAMILY.reader)(path, selection))
        return _read_by_signature(path, selection)
    except MissingChannelError as error:
        raise InputError(f"{display_name}: {error}") from None
    except InputError as error:
        raise InputError(f"Cannot read {display_name}: {error}") from None
    except FileNotFoundError:
        raise InputError(f"Cannot read {display_name}: there is no such file. Check the path.") from None
    except OSError as error:
        remedy = "Check its permissions." if error.filename else "Check the disk, and the space in TMPDIR."
        raise InputError(f"Cannot read {display_name}: {error.strerror or error}. {remedy}") from None


def _read_by_signature(path: Path, selection: ChannelSelection) -> Recording:
    """Detect the format from the file's first bytes, and call its reader."""
    byte_source = ByteSource.open(path)
    if not byte_source.size:
        raise InputError("it is empty. Check the program that wrote it.")
    first_bytes = byte_source.read(0, formats.SIGNATURE_BYTES)
    for signature, (description, remedy) in formats.UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, first_bytes, re.DOTALL):
            raise InputError(f"it is {description}. {remedy} first.")
    family = formats.detect_family(first_bytes, path.suffix)
    if selection.transpose and family not in (formats.TABLE_FAMILY, formats.NPY_FAMILY):
        raise InputError("--transpose is for tables and .npy files. Leave it out.")
    recording: Recording = formats.load_function(family.reader)(path, byte_source, selection)
    if not recording.signal.sample_count:
        raise InputError("it has a header but no samples. Record or export it again.")
    return recording
