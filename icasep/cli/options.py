"""The click options that several commands share, and their conversion to settings.

The options of the separation methods are generated from `registry`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from icasep import registry
from icasep.errors import OptionError
from icasep.io.formats import SOURCE_FORMATS
lazy from icasep.commands.output import Destination
lazy from icasep.commands.settings import SeparationSettings
lazy from icasep.io.positions import read_positions
lazy from icasep.io.units import validate_unit

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH_TYPE = click.Path(path_type=Path, allow_dash=True, readable=False)
# An option's help lists the methods that use it, unless there are more than this.
MAX_LISTED_METHOD_COUNT = 5
# A longer list of values goes in the help text instead of the metavar.
MAX_METAVAR_LENGTH = 29
_IRREGULAR_FLAGS = {"n_components": ("-n", "--components"), "sample_rate": ("--rate",)}
# `sample_rate` is one of `read_options`.
_FIT_OPTION_SPECS = {
    name: spec for name, spec in (registry.COMMON_OPTIONS | registry.OPTIONS).items() if name != "sample_rate"
}


def combine_options(*decorators: Callable[[Any], Any]) -> Decorator:
    """Combine click decorators into one, which adds the options in the order given."""

    def add_options(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return add_options


def format_flag(name: str) -> str:
    """Return the long flag of the registry option `name`."""
    return _IRREGULAR_FLAGS[name][-1] if name in _IRREGULAR_FLAGS else f"--{name.replace('_', '-')}"


def list_option(name: str, help: str, metavar: str = "LIST") -> Decorator:
    """Create an option for a comma-separated list. The values of repeated options are concatenated."""
    return click.option(
        name,
        metavar=metavar,
        multiple=True,
        callback=lambda ctx, param, values: ",".join(values) if values else None,
        help=f"{help} May be repeated.",
    )


def output_option(metavar: str, help: str, required: bool = True) -> Decorator:
    return click.option("-o", "--output", type=PATH_TYPE, metavar=metavar, required=required, help=help)


class _RegistryParamType(click.ParamType):  # type: ignore[type-arg]
    """Converts text to a number where possible. The registry validates it, as it does for Python callers."""

    name = "value"

    def __init__(self, spec: registry.OptionSpec) -> None:
        self.spec = spec

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            is_fraction = self.spec.accepts_fraction and 0 < float(value) < 1
            return float(value) if is_fraction else (self.spec.number_type or str)(value)
        except ValueError:
            return value

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(keyword) for keyword in self.spec.keywords if keyword.startswith(incomplete)]


def _create_registry_option(name: str, spec: registry.OptionSpec) -> Decorator:
    flag, method_names = format_flag(name), registry.list_methods_using(name)
    methods_note = f" For {', '.join(method_names)}."
    if spec.parse is registry.parse_boolean:
        return click.option(flag, is_flag=True, default=None, help=spec.help + methods_note)
    if spec.parse:
        return list_option(flag, spec.help, "INTERVALS")

    help = spec.help
    if 0 < len(method_names) <= MAX_LISTED_METHOD_COUNT:
        help += methods_note
    defaults = {registry.METHODS[method].default_options[name] for method in method_names}
    if len(defaults) == 1 and None not in defaults:
        help += f"  [default: {defaults.pop()}]"
    metavar = _format_metavar(name, spec)
    if len(metavar) > MAX_METAVAR_LENGTH:
        metavar = "NAME"
        help += f" One of: {', '.join(spec.keywords)}."
    flags = _IRREGULAR_FLAGS.get(name, (flag,))
    return click.option(*flags, name, type=_RegistryParamType(spec), metavar=metavar, help=help)


def _format_metavar(name: str, spec: registry.OptionSpec) -> str:
    """List an option's valid values, as in `N|auto`."""
    placeholders = {int: ["N"], float: ["HZ" if name == "highpass" else "X"], None: []}[spec.number_type]
    return "|".join([*placeholders, *spec.keywords])


def _parse_unit(ctx: click.Context, param: click.Parameter, unit: str | None) -> str | None:
    if unit is not None:
        validate_unit(unit)
    return unit


inputs_argument = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH_TYPE)
unit_option = click.option(
    "--unit", metavar="UNIT", callback=_parse_unit, help="Unit of the channels that state none, such as uV."
)
read_options = combine_options(
    click.option("--rate", type=float, metavar="HZ", help="Sample rate, which overrides the file's."),
    click.option(
        "--encoding", metavar="NAME", help="A table's text encoding, if not UTF-8, UTF-16 or cp1252."
    ),
    click.option("--transpose", is_flag=True, help="Read each row of the table or .npy file as a channel."),
    unit_option,
)
fit_options = combine_options(
    click.option(
        "-m",
        "--method",
        type=click.Choice(list(registry.METHODS)),
        metavar="NAME",
        help="Separation method; see `icasep methods`.  [default: auto]",
    ),
    list_option("--channels", "Channel names, numbers or ranges, such as Fp1,3,5-8."),
    click.option(
        "--positions",
        type=PATH_TYPE,
        metavar="FILE",
        help="Electrode positions: rows of name, x, y, z, or a .locs file.",
    ),
    read_options,
    *(_create_registry_option(name, spec) for name, spec in _FIT_OPTION_SPECS.items()),
)
scale_option = click.option(
    "--scale",
    type=click.Choice(["input", "unit", "peak"]),
    help="Level of the sources: as in their loudest channel (audio's default), unit variance, or full scale.",
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace previous output of icasep.")
write_options = combine_options(
    click.option(
        "--format",
        type=click.Choice(SOURCE_FORMATS),
        help="File format of the sources.  [default: like the input]",
    ),
    click.option("--html", is_flag=True, help="Also write report.html, with plots and audio players."),
    overwrite_option,
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON lines instead of the summary.")
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")
status_options = combine_options(
    click.option("--strict", is_flag=True, help="Exit with 3 unless converged and fully separated."),
    json_option,
    quiet_option,
)
verbose_option = click.option("-v", "--verbose", is_flag=True, help="Print every iteration.")


def list_fit_flags(params: dict[str, Any]) -> list[str]:
    """List the flags that the user passed and that affect only a new fit."""
    names = ("method", "channels", "positions", *_FIT_OPTION_SPECS)
    return [format_flag(name) for name in names if params[name] is not None]


def parse_destination(directory: Path, params: dict[str, Any]) -> Destination:
    """Convert the values of `write_options`, and of `scale_option` if the command has it."""
    is_stdout = directory == Path("-")
    if is_stdout and params["as_json"]:
        raise OptionError("--json and -o - both need standard output. Omit one of them.")
    if is_stdout and params["html"]:
        raise OptionError("--html needs an output directory, not -o -.")
    return Destination(directory, params["format"], params["overwrite"], params["html"], params.get("scale"))


def parse_settings(params: dict[str, Any]) -> SeparationSettings:
    """Convert the values of `fit_options`. They are validated before any file is read."""
    method = params["method"] or "auto"
    options = {name: params[name] for name in _FIT_OPTION_SPECS if params[name] is not None}
    registry.resolve_options(method, options | {"sample_rate": params["rate"]})
    return SeparationSettings(
        method,
        options,
        channel_selection=params["channels"],
        sample_rate=params["rate"],
        encoding=params["encoding"],
        transpose=params["transpose"],
        unit=params["unit"],
        positions=read_positions(params["positions"]) if params["positions"] else None,
    )
