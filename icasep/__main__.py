"""The entry point. It installs the signal handlers before it imports the CLI, to cover start-up too."""

import signal
import sys

from icasep.errors import EXIT_INTERRUPTED
lazy from icasep import cli


def main() -> None:
    """Run the CLI. SIGINT or SIGTERM ends it with a one-line message and no traceback."""
    was_interrupted = False

    def handle_signal(*_: object) -> None:
        nonlocal was_interrupted
        was_interrupted = True
        # click would catch KeyboardInterrupt and print its own message.
        raise SystemExit(EXIT_INTERRUPTED)

    # A shell starts background jobs with SIGINT ignored, and an ignored signal stays ignored.
    handled_signals = [
        number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN
    ]
    try:
        try:
            for number in handled_signals:
                signal.signal(number, handle_signal)
            cli.main()
        finally:
            for number in handled_signals:
                signal.signal(number, signal.SIG_IGN)
    except BaseException:
        # An interrupted import can raise any exception instead of SystemExit.
        if not was_interrupted:
            raise
        print("Interrupted.", file=sys.stderr)
        sys.exit(EXIT_INTERRUPTED)


if __name__ == "__main__":
    main()
