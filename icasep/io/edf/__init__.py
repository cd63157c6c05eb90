"""EDF, EDF+ and BDF files, with their annotations.

A file is a header followed by data records of equal duration. Each record holds a fixed number of samples
of every signal. In this package a signal index counts all of a file's signals, annotation signals included.
"""
