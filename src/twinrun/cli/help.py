"""`--help`: a command's own common options first, then the others under headings."""

import click

_GROUPS = {
    "What counts as a pass": "contract judge reference noise atol rtol max-abs rmse relative-l2 "
    "allow-dtype-change",
    "What is compared": "include exclude rename all-files read-as stdout outputs collect",
    "Reports": "html json junit",
    "Samples": "frames start fps cast-inputs batch-axis pad pad-side",
    "Pictures as inputs": "size mean std channels layout input-dtype preprocess",
    "What the engine must declare": "expect-precision expect-profile expect-shape",
    "Runtimes and servers": "provider-option api-key-env max-tokens",
    "Launches": "dir env wrapper warm-caches shuffle-listings parallel",
    "Clusters": "launcher gpus cpus host partition ray-address",
    "Other": "timeout max-memory jobs help",
}


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        left = {
            max(option.opts, key=len).lstrip("-"): record
            for option in self.get_params(ctx)
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx))
        }
        groups = {
            title: [left.pop(flag) for flag in flags.split() if flag in left]
            for title, flags in _GROUPS.items()
        }
        for title, records in {"Options": list(left.values()), **groups}.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
