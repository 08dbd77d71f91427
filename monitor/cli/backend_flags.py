"""Gives a command the flags that back ends declare, which it receives together as `options`."""

from typing import TYPE_CHECKING

import click

from monitor.model.control import SubmitOption, flag_name

if TYPE_CHECKING:
    from monitor.schedulers.backend import Backend

# Keys of click's `Context.meta`.
_FLAGS = "jobtrail.backend_flags"
_VALUES = "jobtrail.backend_values"


class CommandWithBackendFlags(click.Command):
    """A command that also has a flag for each submit option of the installed back ends."""

    def takes(self, backend: "Backend", option: SubmitOption) -> bool:
        """Returns whether the command has a flag for this option."""
        return True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = {word.partition("=")[0] for word in args if word.startswith("-")}
        if flags <= self._common_flags() and not ctx.resilient_parsing:
            # Back ends are slow to import, and most calls use none of their flags.
            ctx.meta[_FLAGS] = []
        ctx.meta[_VALUES] = {}
        rest = super().parse_args(ctx, args)
        ctx.params["options"] = ctx.meta[_VALUES]
        return rest

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if _FLAGS not in ctx.meta:
            ctx.meta[_FLAGS] = self._backend_flags()
        return [*super().get_params(ctx), *ctx.meta[_FLAGS]]

    def _common_flags(self) -> set[str]:
        return {flag for parameter in self.params for flag in (*parameter.opts, *parameter.secondary_opts)}

    def _backend_flags(self) -> list[click.Option]:
        from monitor.schedulers.registry import working_backends

        declared: dict[str, dict[str, SubmitOption]] = {}
        for scheduler, backend in working_backends():
            for option in backend.submit_options:
                if self.takes(backend, option):
                    declared.setdefault(option.name, {})[scheduler] = option
        taken = {*self._common_flags(), "--help"}
        return [_flag(name, by_scheduler) for name, by_scheduler in declared.items() if flag_name(name) not in taken]


def _flag(name: str, by_scheduler: dict[str, SubmitOption]) -> click.Option:
    """Makes the flag for an option. The daemon checks the type of its value."""
    option = next(iter(by_scheduler.values()))
    # The second form undoes a default from the config.
    spelling = f"{flag_name(name)}/{flag_name(f'no_{name}')}" if option.type is bool else flag_name(name)
    return click.Option(
        [spelling, name],
        default=None,
        metavar=None if option.type is bool else option.metavar,
        help=f"{option.help} Only for {' and '.join(by_scheduler)}.",
        expose_value=False,
        callback=_keep_value,
    )


def _keep_value(ctx: click.Context, flag: click.Parameter, value: str | bool | None) -> None:
    if value is not None:
        ctx.meta[_VALUES][flag.name] = value
