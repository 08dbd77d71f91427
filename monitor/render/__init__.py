"""Turns records into text, tables, charts and HTML, for the commands, the web pages and the sinks alike."""
