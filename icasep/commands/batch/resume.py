"""`--skip-existing`: recognise a result of the same input and settings by its fingerprint."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from icasep.commands import manifest
from icasep.commands.batch.discovery import list_recording_files
from icasep.errors import OutputError
from icasep.report.document import Report


def compute_fingerprint(recordings: Sequence[Path], settings_hash: str) -> str:
    """Return the SHA-256 of `settings_hash` and the contents of every file of `recordings`."""
    digest = hashlib.sha256(settings_hash.encode())
    for recording in recordings:
        for path in list_recording_files(recording):
            # An unreadable file is reported later, by its reader.
            with suppress(OSError), path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def find_reusable_report(directory: Path, fingerprint: str, overwrite: bool) -> Report | None:
    """Return the report in `directory` if it has `fingerprint` and its files match their checksum."""
    if not (report := manifest.read_existing_report(directory)):
        return None
    if "fingerprint" not in report and not overwrite:
        raise OutputError(
            f"{directory} contains a result that was not written by a batch. Pass --overwrite to replace it."
        )
    is_current = report.get("fingerprint") == fingerprint
    return report if is_current and manifest.is_result_intact(directory, report) else None
