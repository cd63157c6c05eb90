"""Training of the networks that count sources. Run `python -m training CORPUS_DIRECTORY`."""
