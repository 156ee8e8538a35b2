"""`dreamd demo`."""

import click


@click.command("demo")
@click.option("--fast", is_flag=True, help="Do not pause between steps.")
def command(fast: bool) -> None:
    """Watch a scripted agent's context shrink. Needs no key, file or network."""
    from contextlib import ExitStack, closing

    from dreamd_server.cli import counting, demo_agent
    from dreamd_server.cli.demo_loop import run_tasks
    from dreamd_server.cli.temporary_sidecar import temporary_sidecar
    from dreamd_server.cli.views.narration import Narration
    from dreamd_server.cli.views.terminal import remark, spinner

    narration = Narration(is_paced=not fast)
    narration.opening()
    with ExitStack() as stack:
        with spinner("Starting a temporary sidecar"):
            client = stack.enter_context(temporary_sidecar())
        # One system memory that fits on a screen, and then the last task. All else is the default policy.
        session = client.session("demo", system=demo_agent.SYSTEM, memory_tokens=700, memory_role="system")
        calls = run_tasks(session, stack.enter_context(closing(demo_agent.open_shop())), narration)
        info = session.info()
        narration.closing(info, list(session.checkpoints()), calls)
    if counting.is_fallback(info.usage.tokenizer):
        remark(counting.ESTIMATED)
