"""`ortops ops`."""

import click
from rich.console import Console
from rich.markdown import Markdown

from ortops.cli import common
from ortops.definition.describe import describe, markdown
from ortops.definition.registry import definitions, spellings
from ortops.errors import suggestion
from ortops.report import text


@click.command()
@click.argument("name", required=False)
@common.json_option
@common.ops_option
def ops(name: str | None, as_json: bool) -> None:
    """List the operators, or describe the one called NAME."""
    entries = [e for e in map(describe, definitions()) if name is None or name in e["spellings"]]
    if name is not None and not entries:
        raise click.UsageError(f"no operator is called {name!r}{suggestion(name, spellings())}")
    if as_json:
        click.echo(text.as_json({"operators": entries}))
    elif name is not None:
        Console().print(Markdown("\n".join(map(markdown, entries))))
    else:
        rows = ((", ".join(e["spellings"]), e["domains"][0], e["summary"]) for e in entries)
        click.echo(text.as_table(("operator", "domain", "what it does"), rows))
