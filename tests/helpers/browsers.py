"""Control of a real browser through WebDriver, for tests of the HTML page."""

import json
import os
import shutil
from pathlib import Path

import pytest

CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
EVALUATION_SCRIPT = """
const script = document.createElement("script");
script.text = `document.currentScript.dataset.value = JSON.stringify((${arguments[0]}) ?? null)`;
return document.head.appendChild(script).dataset.value ?? `The page threw in ${arguments[0]}`;
"""


def require_program(*names):
    """Return the path of the first installed program, or skip the test."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")


def launch_browser(name):
    """Start `chromium` or `firefox`. Explicit paths keep Selenium from downloading the programs."""
    webdriver = pytest.importorskip("selenium.webdriver")
    if name == "chromium":
        options, service = webdriver.ChromeOptions(), webdriver.ChromeService(require_program("chromedriver"))
        options.binary_location = require_program("chromium", "chromium-browser")
        options.arguments.extend(CHROMIUM_FLAGS.split())
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        return Browser(webdriver.Chrome(options, service))
    options = webdriver.FirefoxOptions()
    options.binary_location = require_program("firefox", "firefox-esr")
    options.add_argument("-headless")
    # Firefox's theme can be changed only from its privileged context.
    service = webdriver.FirefoxService(require_program("geckodriver"), service_args=["--allow-system-access"])
    return Browser(webdriver.Firefox(options, service))


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open_page(self, result_directory, width=1280, height=800):
        if self.driver.name == "firefox":
            self.driver.set_window_size(width, height)
        else:
            size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
            self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.driver.get(Path(result_directory, "report.html").absolute().as_uri())

    def set_theme(self, name):
        """`name` is `light`, `dark`, or `forced` for high contrast."""
        if self.driver.name == "firefox":
            with self.driver.context("chrome"):
                for setting, value in {
                    "layout.css.prefers-color-scheme.content-override": int(name == "light"),
                    "browser.display.document_color_use": 2 if name == "forced" else 1,
                }.items():
                    self.driver.execute_script("Services.prefs.setIntPref(...arguments)", setting, value)
        else:
            features = [
                {"name": "prefers-color-scheme", "value": "light" if name == "light" else "dark"},
                {"name": "forced-colors", "value": "active" if name == "forced" else "none"},
            ]
            self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def evaluate(self, expression):
        """Evaluate in an injected script, since Firefox hides the page's constants from the driver."""
        return json.loads(self.driver.execute_script(EVALUATION_SCRIPT, expression))

    def scroll_to_element(self, selector):
        """Scroll the element to the centre of the viewport, and return it."""
        element = self.driver.find_element("css selector", selector)
        self.driver.execute_script("arguments[0].scrollIntoView({ block: 'center' })", element)
        return element

    def create_action_chain(self):
        from selenium.webdriver import ActionChains

        return ActionChains(self.driver, duration=0)
