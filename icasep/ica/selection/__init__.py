"""How `auto` selects the source models and the preprocessing of a linear fit."""
