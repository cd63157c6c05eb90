"""Input and output of recordings. The entry points are `reading` and `writing`; `formats` is the registry."""
