"""The separation page's scripts and styles, in Chromium and Firefox."""

import os
import re
import shlex
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from helpers.browsers import launch_browser
from helpers.commands import MIXING, generate_sources, read_csv, run_command, wait_until, write_csv
lazy from selenium.webdriver import Keys
lazy from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

MARKUP = "<img src=x onerror=document.title='ran'>"
INPUT_FILENAME = f"it's {MARKUP}.csv"
CHANNEL_NAMES = [MARKUP, "</script>", "µ脳"]
TIMEOUT_SECONDS = 20
# Evaluates to the luminances of the first plot's line and of its background.
LUMINANCE_SCRIPT = """(() => {
  const canvas = document.querySelector(".source canvas"), { width, height } = canvas;
  const pixels = canvas.getContext("2d").getImageData(width / 4, 0, width / 2, height * 0.8).data;
  const lineIndex = pixels.findLastIndex((alpha, i) => i % 4 === 3 && alpha === 255 && i < pixels.length / 2);
  const background = getComputedStyle(canvas.closest(".card")).backgroundColor.match(/\\d+/g);
  return [pixels.slice(lineIndex - 3), background].map(([r, g, b]) => (0.2 * r + 0.7 * g + 0.1 * b) / 255);
})()"""

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the input's filename needs POSIX")


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    browser = launch_browser(request.param)
    yield browser
    browser.driver.quit()


@pytest.fixture(scope="module")
def audio_result(tmp_path_factory):
    """The result directory for four seconds of audio."""
    with chdir(directory := tmp_path_factory.mktemp("audio")):
        write_csv(INPUT_FILENAME, generate_sources(sample_count=32_000) @ MIXING.T, CHANNEL_NAMES)
        run_command("separate -m fastica --rate 8000 --html -o out", INPUT_FILENAME)
    return directory / "out"


@pytest.fixture(scope="module")
def eeg_result(tmp_path_factory):
    """The result directory for two of three sources, in volts at 500 Hz. The strongest is a 10 Hz sine."""
    sources = generate_sources()
    sources[:, 0] = 9 * np.sin(2 * np.pi * 10 / 500 * np.arange(len(sources)))
    with chdir(directory := tmp_path_factory.mktemp("eeg")):
        write_csv("volts.csv", 3e-6 * sources @ MIXING.T, "abc")
        run_command("separate volts.csv -m fastica -n 2 --rate 500 --html -o out", exit_codes=(0, 3))
    return directory / "out"


@pytest.fixture
def page(browser, audio_result):
    browser.set_theme("light")
    browser.open_page(audio_result)
    yield browser
    browser.evaluate("localStorage.clear()")


def wait_for_expression(page, expression):
    return wait_until(lambda: page.evaluate(expression), TIMEOUT_SECONDS)


def show_first_plot(page):
    page.scroll_to_element("#source-1")
    wait_for_expression(page, "!!data.sources[0].timeline")
    return page.scroll_to_element("#source-1 .u-over")


@pytest.mark.slow
def test_page_escapes_names_and_has_no_external_references(page, audio_result):
    assert not re.search(r'(src|href)="(?!data:|\./|#)', Path(audio_result, "report.html").read_text("utf-8"))
    assert page.driver.title == f"{INPUT_FILENAME} · icasep"
    assert page.evaluate("queryAll('#mixing th[scope=row]').map(cell => cell.textContent)") == CHANNEL_NAMES
    assert page.evaluate("queryAll('#channel option').map(option => option.text)")[1:] == CHANNEL_NAMES
    page.open_page(audio_result, width=390)
    show_first_plot(page)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.slow
def test_copied_command_matches_preview(page):
    assert page.evaluate("getElement('command-bar').hidden")
    for selector in ('.tile input[value="3"]', '.source input[value="1"]', "#copy"):
        page.scroll_to_element(selector).click()
    wait_for_expression(page, "getElement('copy').textContent === 'Copied'")
    page.evaluate("getElement('files').append(document.createElement('textarea'))")
    page.scroll_to_element("textarea").send_keys(Keys.CONTROL, "v")
    stdout = run_command("", *shlex.split(page.evaluate("queryAll('textarea')[0].value"))[1:]).stdout
    assert re.findall(r"source_\d+", stdout) == ["source_01", "source_03"]

    page.scroll_to_element("#channel option[value='1']").click()
    cleaned = read_csv(next(Path().glob("*.clean.csv")))[:, 1]
    np.testing.assert_allclose(page.evaluate("[...preview.traces[1].detail]"), cleaned, atol=0.01)
    assert wait_for_expression(page, "queryAll('#after audio')[0].duration") == 4


@pytest.mark.slow
def test_selection_survives_reload_and_focus_stays_above_command_bar(page):
    page.scroll_to_element('.tile input[value="2"]').click()
    page.driver.refresh()
    assert page.evaluate("queryAll(':checked[type=checkbox]').map(checkbox => checkbox.value)") == ["2", "2"]

    page.evaluate("queryAll('#source-1 input')[0].focus()")
    focus_bottom = "document.activeElement.getBoundingClientRect().bottom"
    bar_top = "getElement('command-bar').getBoundingClientRect().top"
    for _ in range(12):
        page.create_action_chain().send_keys(Keys.TAB).perform()
        wait_for_expression(page, f"{focus_bottom} <= {bar_top}")


def test_sort_reorders_overview_and_source_cards(page):
    page.scroll_to_element("option[value=kurtosis]").click()
    tiles = page.evaluate("queryAll('.tile').map(({ dataset }) => [+dataset.kurtosis, dataset.number])")
    assert tiles == sorted(tiles, reverse=True) != sorted(tiles, key=lambda tile: tile[1])
    card_numbers = page.evaluate("queryAll('.source').map(card => card.dataset.number)")
    assert card_numbers == [number for _, number in tiles]


@pytest.mark.slow
def test_timeline_zooms_and_pans(page):
    def get_view_seconds():
        return page.evaluate("(({ min, max }) => [min, max])(data.sources[0].timeline.plot.scales.x)")

    plot = show_first_plot(page)
    assert get_view_seconds() == [0, 4]
    page.scroll_to_element("#source-1 [aria-label='Zoom in']").click()
    assert get_view_seconds() == [1, 3]
    page.create_action_chain().drag_and_drop_by_offset(plot, plot.size["width"] // 4, 0).perform()
    assert get_view_seconds() == pytest.approx([0.5, 2.5], abs=0.02)
    page.scroll_to_element("#source-1 .chart").send_keys(Keys.RIGHT)
    assert get_view_seconds() == pytest.approx([1.5, 3.5], abs=0.02)
    actions = page.create_action_chain().key_down(Keys.CONTROL)
    actions.scroll_from_origin(ScrollOrigin(plot, 0, 0), 0, -50).key_up(Keys.CONTROL).perform()
    wait_until(lambda: np.ptp(get_view_seconds()) < 2, TIMEOUT_SECONDS)
    page.scroll_to_element("#source-1 [data-zoom=Infinity]").click()
    assert get_view_seconds() == [0, 4]


@pytest.mark.slow
def test_player_resumes_at_previous_players_position(page):
    # Firefox plays only muted audio on a machine with no sound card.
    page.evaluate("queryAll('audio').forEach(player => player.muted = true)")
    show_first_plot(page).click()
    assert page.evaluate("getPlayer(0).currentTime") == pytest.approx(2, abs=0.05)
    page.evaluate("void getPlayer(0).play()")
    wait_for_expression(page, "getPlayer(0).currentTime > 2.1 && (getPlayer(0).pause(), true)")
    pause_seconds = page.evaluate("getPlayer(0).currentTime")

    page.evaluate("(getPlayer(1).onplay = () => getPlayer(1).pause(), void getPlayer(1).play())")
    assert wait_for_expression(page, "getPlayer(1).currentTime") == pytest.approx(pause_seconds, abs=0.1)
    for selector in ("#source-1 .playhead", ".activity-row .playhead"):
        left_percent = page.evaluate(f"parseFloat(queryAll('{selector}')[0].style.left)")
        assert left_percent == pytest.approx(25 * pause_seconds, abs=3)


@pytest.mark.slow
def test_plot_colors_follow_theme(page):
    show_first_plot(page)
    for theme in ("dark", "light", "forced"):
        page.set_theme(theme)

        def has_theme_and_contrast(theme=theme):
            line, background = page.evaluate(LUMINANCE_SCRIPT)
            actual_theme = "dark" if background < 0.5 else "light"
            return theme in ("forced", actual_theme) and abs(line - background) > 0.4

        wait_until(has_theme_and_contrast, TIMEOUT_SECONDS)


@pytest.mark.slow
def test_spectrum_has_logarithmic_frequency_axis(page, eeg_result):
    page.open_page(eeg_result)
    show_first_plot(page)
    plot = "charts.find(plot => plot.root.closest('#source-1 .spectrum'))"
    frequencies, levels = page.evaluate(f"{plot}.data.map(row => [...row])")
    assert frequencies[np.argmax(levels)] == pytest.approx(10, abs=0.5)
    decade_widths = np.diff(page.evaluate(f"[1, 10, 100].map(hz => {plot}.valToPos(hz, 'x'))"))
    assert decade_widths[0] == pytest.approx(decade_widths[1])
    assert decade_widths[0] > 50


@pytest.mark.slow
def test_axis_fits_long_tick_labels(page, eeg_result):
    page.open_page(eeg_result)
    max_label_width, axis_width = page.evaluate("""(({ ctx, axes, bbox }) => {
      ctx.font = axes[1].font[0];
      return [Math.max(...axes[1]._values.map(label => ctx.measureText(label).width)), bbox.left];
    })(preview.plot)""")
    assert 0 < max_label_width < axis_width


@pytest.mark.slow
def test_preview_text_distinguishes_incomplete_remix(page, eeg_result):
    def assert_text_with_all_selected(expected_text):
        page.evaluate("queryAll('.tile input').forEach(checkbox => checkbox.click())")
        assert expected_text in page.evaluate("getElement('change').textContent")
        page.evaluate("getElement('clear-selection').click()")

    assert_text_with_all_selected(" 0% of its variance")
    page.open_page(eeg_result)
    assert_text_with_all_selected(" 0% of their variance")
