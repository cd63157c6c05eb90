"""The JSON report, which also stores the model, with its warnings, summary text and HTML page."""
