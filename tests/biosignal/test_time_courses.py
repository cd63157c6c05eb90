"""Spectral features of source time courses."""

from helpers.eeg import SAMPLE_RATE, generate_noise

from icasep.biosignal.time_courses import TimeCourses


def test_compute_density_does_not_wrap_dc_to_nyquist():
    time_courses = TimeCourses(1 + 0.01 * generate_noise(0)[None, None], SAMPLE_RATE)

    assert time_courses.compute_density(99, 101) < 10
