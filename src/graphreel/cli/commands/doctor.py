import click

from graphreel.cli.options import json_option
from graphreel.cli.printing import print_json, print_lines


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Say what this machine can record and replay, and how to get the rest.

    \b
    graphreel doctor
    """
    from graphreel.replay.doctor import examine_machine

    abilities = examine_machine()
    if as_json:
        print_json({"abilities": abilities})
        return
    width = max(len(each.name) for each in abilities)
    for each in abilities:
        print_lines([f"{'yes' if each.works else 'no':3}  {each.name:{width}}  {each.detail}"])
        if each.advice:
            print_lines([f"{'':{width + 7}}{each.advice}"])
