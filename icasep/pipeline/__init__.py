"""From a mixture to its sources: centre, whiten, solve and normalise."""
