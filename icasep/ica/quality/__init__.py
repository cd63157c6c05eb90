"""Blind assessment of a separation: estimated SIR, stability and the verdict."""
