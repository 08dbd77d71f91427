"""Runs `config check --connect`, and splits what it prints into steps."""

import re

from tests.support.daemon import jobtrail


async def check_flags(*words):
    """Returns the exit code, and each step's line as (verdict, step, text)."""
    result = await jobtrail("config", "check", "--connect", *words)
    assert not result.stderr
    print(result.stdout)
    return result.code, re.findall(r"(?m)^  (ok|warning|failed|skipped) +(\w+) +(.*)", result.stdout)


async def check(folder, text):
    """Checks a config file with this text, and returns what `check_flags` does."""
    (folder / "c.toml").write_text(text)
    return await check_flags(folder / "c.toml")


def said(lines, step):
    """Returns the lines of one step as one text, each as "verdict: text"."""
    return "\n".join(f"{verdict}: {text}" for verdict, each, text in lines if each == step)
