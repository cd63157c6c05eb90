"""One module per method, each with `solve(data, runner, **options) -> MethodResult`."""
