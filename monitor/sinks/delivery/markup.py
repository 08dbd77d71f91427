"""Other people's text, made safe to put in a chat or a mail."""

import re

from monitor.model.text import printable

# Escapes differ from one chat to the next, and some have none for a mention. Look-alikes work in all of them.
_LOOK_ALIKES = str.maketrans("<>@[]*`~|\\$_#&/=+-:", "‹›＠［］∗ˋ∼∣⧵＄＿＃＆∕＝＋‐꞉")  # noqa: RUF001
_ACTIVE = re.compile(
    r"[<>@\[\]*`~|$]"
    r"|\\(?![nrtxu])"  # An escape, unless it is one of `printable`'s.
    r"|(?<![^\W_])_|_(?![^\W_])"  # Inside a word, _ is no emphasis.
    r"|&(?=#?\w+;)"  # An entity.
    r"|:(?=//)"  # A link.
    r"|=(?=\?)"  # An encoded word in a mail header.
    r"|(?<!\w)#"  # A heading, or a channel.
    r"|^[/=+-]"  # A command, a rule or a list.
)


def escape_markup(text: str) -> str:
    """One line that no chat or mail program takes for markup, a mention or a header."""
    return _ACTIVE.sub(lambda match: match[0].translate(_LOOK_ALIKES), printable(text))
