"""Makes other people's text, such as a batch name or a hold reason, safe to put in a chat or a mail."""

import re

from monitor.model.text import printable

# Escapes differ from one chat to the next, and some have none for a mention. Look-alikes work in all of them.
_LOOK_ALIKES = str.maketrans("<>@[]*`~|\\$_#&/=+-:", "‹›＠［］∗ˋ∼∣⧵＄＿＃＆∕＝＋‐꞉")  # noqa: RUF001
_MARKUP = re.compile(
    r"(?P<index>(?<=\d)\[\d*\](?![(:]))"  # No markup, but part of an id such as 123[4].srv, which people copy.
    r"|[<>@\[\]*`~|$]"
    r"|\\(?![nrtxu])"  # An escape, unless it is one of `printable`'s.
    r"|(?<![^\W_])_|_(?![^\W_])"  # Inside a word, _ is no emphasis.
    r"|&(?=#?\w+;)"  # An entity.
    r"|:(?=//)"  # A link.
    r"|=(?=\?)"  # An encoded word in a mail header.
    r"|(?<!\w)#"  # A heading, or a channel.
    r"|^[/=+-]"  # A command, a rule or a list.
)


def escape_markup(text: str) -> str:
    """Returns the text as one line that no chat or mail program takes for markup, a mention or a header."""
    return _MARKUP.sub(lambda match: match["index"] or match[0].translate(_LOOK_ALIKES), printable(text))
