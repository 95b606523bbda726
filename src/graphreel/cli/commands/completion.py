"""`graphreel completion`."""

import click


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
def command(shell: str) -> None:
    """Print the script for completion in bash, zsh or fish.

    Save it where the shell looks, or load it from ~/.bashrc or ~/.zshrc with
    eval "$(graphreel completion bash)".

    \b
    graphreel completion bash > ~/.local/share/bash-completion/completions/graphreel
    graphreel completion fish > ~/.config/fish/completions/graphreel.fish
    """
    from click.shell_completion import shell_complete

    root = click.get_current_context().find_root().command
    shell_complete(root, {}, "graphreel", "_GRAPHREEL_COMPLETE", f"{shell}_source")
