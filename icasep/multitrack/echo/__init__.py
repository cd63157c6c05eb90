"""Cancellation of directed paths: call echo, and the sound of reference channels."""
