"""Finds a job's script and arguments in the command line that submitted it, as Slurm's accounting keeps that.

Accounting joins the line's words with spaces and no quotes, so a word that has a space in it comes out as several.
"""

from posixpath import basename

from monitor.schedulers.slurm.sbatch_options import LONG_SWITCHES, SHORT_SWITCHES

# More than this is never kept, so it need not be split.
_CHARACTERS_READ = 10_000


def read_command(line: str, job_name: str) -> tuple[str, ...] | None:
    """Returns the script and its arguments, or all of the line if it shows no script, as with `--wrap` or srun."""
    words = tuple(line[:_CHARACTERS_READ].split())
    if not words or basename(words[0]) != "sbatch":
        return words or None
    index = 1
    while index < len(words):
        word = words[index]
        if word.partition("=")[0] == "--wrap":
            # The shell text was one word. Where it ends is not known, but it is usually the last.
            start = index + (word == "--wrap")
            return (*words[:start], " ".join(words[start:]))
        if word.startswith("-"):
            index += 2 if _takes_next_word(word) else 1
            if word.startswith(("-J", "--job-name")):
                index += len(job_name.split()[1:])
        elif word == job_name or "/" in word or "." in word:
            return words[index:]
        else:
            # It may be the script, or the rest of an option's value. A later word can't be told from an argument.
            break
    return words


def _takes_next_word(option: str) -> bool:
    if option.startswith("--"):
        return "=" not in option and option != "--" and option not in LONG_SWITCHES
    return len(option) == 2 and option[1] not in SHORT_SWITCHES
