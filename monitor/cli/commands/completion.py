"""`jobtrail completion`, which prints the script that sets up Tab completion in a shell."""

import click


@click.command(epilog='Example: eval "$(jobtrail completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands, flags, ids, batches and sources.

    Put the example's line in ~/.bashrc, or with zsh in ~/.zshrc after compinit. For fish, save the script as
    ~/.config/fish/completions/jobtrail.fish.
    """
    from click.shell_completion import get_completion_class

    script_class = get_completion_class(shell)
    assert script_class
    print(script_class(ctx.find_root().command, {}, "jobtrail", "_JOBTRAIL_COMPLETE").source())
